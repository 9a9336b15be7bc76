// Whether an upsert costs what it changes, and not what the dimension holds.
#include <random>
#include <thread>

#include "bench/bench.h"

namespace dimkey {
namespace {

constexpr char kMemberSchema[] =
    "dimensions: [{name: d, key: [{name: k}], attributes: [{name: city}, {name: email, scd: 1}, "
    "{name: note}]}]";

// `member(i)` is row i's member, and `city(i)` its type 2 value.
template <typename Member, typename City>
v1::UpsertRequest Members(size_t rows, Member member, City city) {
  return MakeUpsert("d", {"k", "city", "email", "note"}, rows, [&](size_t i, auto add) {
    const uint64_t number = member(i);
    add(KeyOf(number));
    add(absl::StrCat("City number ", city(i)));
    add(absl::StrCat("person", number, "@example.com"));
    add("a note of twenty-six bytes");
  });
}

// A new store, served.
struct Fresh {
  Fresh() { Apply(client, kMemberSchema); }

  double Time(const v1::UpsertRequest& request) {
    return Seconds([&] { counts = Must(client.Upsert(request)).report().load().counts(); });
  }

  // Of the whole store, once compactions have stopped changing it.
  int64_t Bytes() const {
    for (int64_t last = -1;; std::this_thread::sleep_for(std::chrono::seconds(2))) {
      Process du({"du", "-sb", directory.path()});
      const int64_t bytes = du.Wait() == 0 ? std::stoll(du.output()) : -1;
      if (bytes >= 0 && bytes == last) return bytes;
      last = bytes;
    }
  }

  TempDir directory;
  Daemon daemon{directory / "data"};
  Client client{daemon.address()};
  v1::LoadCounts counts;
};

size_t Itself(size_t i) { return i; }

void SmallUpserts(size_t members) {
  Fresh store;
  const double first = store.Time(Members(members, Itself, Itself));
  store.Bytes();  // Waits for the first load's compaction.
  std::mt19937_64 random(members);
  size_t round = 0;
  const auto change = [&](const char* prepare) {
    Require(Process({"find", store.directory.path(), "-name", "*.sst", "-exec", "sh", "-c", prepare,
                     "{}", ";"})
                    .Wait() == 0,
            prepare);
    std::vector<double> times;
    for (int repeat = 0; repeat < 11; ++repeat, ++round) {
      const size_t stride = members / 1000;
      times.push_back(store.Time(Members(
          1000, [&](size_t i) { return i * stride + random() % stride; },
          [&](size_t) { return members + round; })));
      Require(store.counts.new_versions() == 1000, "wrong counts");
    }
    return Median(times) * 1e3;
  };
  const double cached = change("cat \"$0\" > /dev/null");
  const double uncached = change("dd if=\"$0\" iflag=nocache count=0");
  absl::PrintF("  %8d members: first load %.2f s, index %d bytes a member\n", members, first,
               Must(store.client.GetStatus()).dimensions(0).index_bytes() / members);
  absl::PrintF("    1,000 scattered changes: %.1f ms from the page cache, %.1f ms from disk\n",
               cached, uncached);
}

void Snapshots() {
  constexpr size_t kRows = 1'000'000;
  Fresh store;
  const auto snapshot = [&](const char* at, v1::UpsertRequest request) {
    request.mutable_options()->mutable_snapshot();
    request.mutable_options()->set_at(at);
    return store.Time(request);
  };
  snapshot("2024-01-01", Members(kRows, Itself, Itself));
  const int64_t before = store.Bytes();
  const double unchanged = snapshot("2024-01-02", Members(kRows, Itself, Itself));
  Require(store.counts.unchanged() == kRows, "wrong counts");
  absl::PrintF("  snapshot of %d, unchanged: %.2f s, and the store grows by %d bytes\n", kRows,
               unchanged, store.Bytes() - before);
}

void DeepHistory(size_t versions) {
  Fresh store;
  v1::UpsertRequest request = Members(
      versions, [](size_t) { return 0; }, Itself);
  v1::Column& times = *request.mutable_batch()->add_columns();
  times.set_name("t");
  times.set_unit(v1::EPOCH_UNIT_S);
  for (size_t i = 0; i < versions; ++i) times.add_integers(static_cast<int64_t>(versions - i));
  request.mutable_options()->set_time_column("t");
  const double load = store.Time(request);

  constexpr size_t kLookups = 1'000'000;
  v1::LookupRequest lookup;
  lookup.set_dimension("d");
  lookup.add_keys();
  lookup.mutable_times()->set_unit(v1::EPOCH_UNIT_S);
  std::mt19937_64 random(versions);
  for (size_t i = 0; i < kLookups; ++i) {
    AppendText(*lookup.mutable_keys(0), KeyOf(0));
    lookup.mutable_times()->add_integers(static_cast<int64_t>(1 + random() % versions));
  }
  v1::LookupResponse response;
  const double seconds = Seconds([&] { response = Must(store.client.Lookup(lookup)); });
  for (int i = 0; i < lookup.times().integers_size(); ++i) {
    Require(response.result().keys(i) + lookup.times().integers(i) ==
                static_cast<int64_t>(versions) + 1,
            "wrong key");
  }
  const double append = store.Time(Members(1, Itself, [&](size_t) { return versions; }));
  absl::PrintF("  one member with %6d versions: load %.3f s, one more %.1f ms, %.1f M lookups/s\n",
               versions, load, append * 1e3, kLookups / seconds / 1e6);
}

}  // namespace

void BenchGrowth(const Arguments&) {
  absl::PrintF("upserts of 85-byte rows through the C++ client, synced\n");
  for (const size_t members : {10'000, 10'000'000}) SmallUpserts(members);
  Snapshots();
  for (const size_t versions : {10'000, 100'000}) DeepHistory(versions);
}

}  // namespace dimkey
