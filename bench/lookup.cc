// Batched lookups against dimkeyd and against Redis MGET, on the same keys, in turns.
#include <hiredis/hiredis.h>

#include <charconv>
#include <deque>
#include <fstream>
#include <future>
#include <random>

#include "bench/bench.h"

namespace dimkey {
namespace {

constexpr size_t kBatchKeys = ClientOptions().batch_rows;
constexpr size_t kKeysPerClient = 5'000'000;
constexpr size_t kClients = 2;
constexpr size_t kSmallBatchKeys = 100;
constexpr size_t kSmallBatches = 5000;

// One client's keys, ready to send in each side's own form, and the right answers.
struct Workload {
  v1::LookupRequest request;
  std::vector<std::string> mgets;
  std::vector<SurrogateKey> expected;
};

std::string Bulk(const std::string& text) {
  return absl::StrCat("$", text.size(), "\r\n", text, "\r\n");
}

Workload MakeWorkload(uint64_t seed, size_t members, size_t keys_in_all, size_t batch,
                      bool with_unknown) {
  std::mt19937_64 random(seed);
  Workload work;
  work.request.set_dimension("d");
  v1::Column& keys = *work.request.add_keys();
  for (size_t i = 0; i < keys_in_all; ++i) {
    const bool unknown = with_unknown && random() % 100 == 0;
    const uint64_t member = random() % members;
    const std::string key = KeyOf(unknown ? members + member : member);
    work.expected.push_back(unknown ? kUnknownKey : static_cast<SurrogateKey>(member) + 1);
    AppendText(keys, key);
    if (i % batch == 0) work.mgets.push_back(absl::StrCat("*", batch + 1, "\r\n", Bulk("MGET")));
    work.mgets.back() += Bulk(key);
  }
  return work;
}

class Redis {
 public:
  explicit Redis(int port) : context_(redisConnect("127.0.0.1", port), redisFree) {
    Require(context_ && context_->err == 0, "cannot connect to Redis");
    context_->reader->maxbuf = 0;  // Keep the buffer between large replies.
  }

  void Send(const std::string& command) {
    redisAppendFormattedCommand(context_.get(), command.data(), command.size());
    for (int done = 0; done == 0;)
      Require(redisBufferWrite(context_.get(), &done) == REDIS_OK, "Redis failed");
  }

  // Appends the keys of the next reply, if it is a list.
  void Receive(std::vector<SurrogateKey>& keys) {
    void* raw = nullptr;
    Require(redisGetReply(context_.get(), &raw) == REDIS_OK, "Redis failed");
    const std::unique_ptr<redisReply, void (*)(void*)> reply(static_cast<redisReply*>(raw),
                                                             freeReplyObject);
    for (const redisReply* value : std::span(reply->element, reply->elements)) {
      keys.push_back(kUnknownKey);
      if (value->type != REDIS_REPLY_NIL)
        std::from_chars(value->str, value->str + value->len, keys.back());
    }
  }

  uint64_t UsedMemory() {
    const std::unique_ptr<redisReply, void (*)(void*)> reply(
        static_cast<redisReply*>(redisCommand(context_.get(), "INFO memory")), freeReplyObject);
    return std::stoull(std::strchr(std::strstr(reply->str, "used_memory:"), ':') + 1);
  }

  // Pipelined, so that the server never waits for this client to parse a reply.
  std::vector<SurrogateKey> LookUp(const std::vector<std::string>& mgets) {
    constexpr size_t kInFlight = 4;
    std::vector<SurrogateKey> keys;
    keys.reserve(kKeysPerClient);
    for (size_t i = 0; i < mgets.size() + kInFlight; ++i) {
      if (i >= kInFlight) Receive(keys);
      if (i < mgets.size()) Send(mgets[i]);
    }
    return keys;
  }

 private:
  std::unique_ptr<redisContext, void (*)(redisContext*)> context_;
};

// Keys a second, with all clients at work. `look_up(i)` gives client i's answers.
template <typename LookUp>
double Rate(const std::vector<Workload>& work, LookUp look_up) {
  std::vector<std::future<decltype(look_up(0))>> answers;
  const double seconds = Seconds([&] {
    for (size_t i = 0; i < kClients; ++i)
      answers.push_back(std::async(std::launch::async, look_up, i));
    for (const auto& answer : answers) answer.wait();
  });
  for (size_t i = 0; i < kClients; ++i) {
    const auto keys = answers[i].get();
    Require(std::equal(keys.begin(), keys.end(), work[i].expected.begin(), work[i].expected.end()),
            "wrong keys");
  }
  return kClients * kKeysPerClient / seconds;
}

// Microseconds for each of many small batches of known keys, sent one at a time, in order of size.
std::array<std::vector<double>, 2> SmallBatches(Client& ours, Redis& theirs, size_t members) {
  std::array<std::vector<double>, 2> times;
  std::vector<Workload> work;
  work.reserve(kSmallBatches);
  for (size_t i = 0; i < kSmallBatches; ++i)
    work.push_back(MakeWorkload(100 + i, members, kSmallBatchKeys, kSmallBatchKeys, false));
  constexpr size_t kTurn = 500;
  for (size_t start = 0; start < kSmallBatches; start += kTurn) {
    for (const Workload& w : std::span(work).subspan(start, kTurn)) {
      v1::LookupResponse response;
      times[0].push_back(1e6 * Seconds([&] { response = Must(ours.Lookup(w.request)); }));
      Require(std::ranges::equal(response.result().keys(), w.expected), "wrong keys");
    }
    for (const Workload& w : std::span(work).subspan(start, kTurn)) {
      std::vector<SurrogateKey> keys;
      times[1].push_back(1e6 * Seconds([&] {
                           theirs.Send(w.mgets[0]);
                           theirs.Receive(keys);
                         }));
      Require(keys == w.expected, "wrong keys");
    }
  }
  for (std::vector<double>& own : times) std::sort(own.begin(), own.end());
  return times;
}

// For a peer that joins: lines of a key and its surrogate key.
void WriteKeys(const std::filesystem::path& directory, size_t members,
               const std::vector<Workload>& work) {
  std::ofstream all(directory / "members");
  for (size_t i = 0; i < members; ++i) all << KeyOf(i) << ',' << i + 1 << '\n';
  std::ofstream asked(directory / "keys");
  for (const Workload& w : work) {
    const ColumnView keys = Must(ColumnView::Of(w.request.keys(0), w.expected.size()));
    for (size_t i = 0; i < keys.size(); ++i) asked << keys[i] << ',' << w.expected[i] << '\n';
  }
}

}  // namespace

// MEMBERS ROUNDS DIRECTORY. Prints its figures as JSON.
void BenchLookup(const Arguments& arguments) {
  const size_t members = std::stoull(arguments.at(0));
  const size_t rounds = std::stoull(arguments.at(1));
  const std::filesystem::path directory = arguments.at(2);
  const Daemon daemon(directory / "data", {"--cache-memory", "16G"});
  const int port = UnusedPort();
  // Redis gets huge pages, as the key index does, and persists nothing.
  const Process redis_server({"env", "MALLOC_CONF=thp:always", "redis-server", "--disable-thp",
                              "no", "--bind", "127.0.0.1", "--port", absl::StrCat(port), "--save",
                              "", "--appendonly", "no", "--dir", directory});
  redis_server.AwaitOutput("Ready to accept");

  std::deque<Client> ours;
  std::deque<Redis> theirs;
  std::vector<Workload> work;
  for (size_t i = 0; i < kClients; ++i) {
    ours.emplace_back(daemon.address());
    theirs.emplace_back(port);
    work.push_back(MakeWorkload(i, members, kKeysPerClient, kBatchKeys, true));
  }
  Apply(ours[0], "dimensions: [{name: d, key: [{name: k}]}]");
  Must(ours[0].Upsert(MakeUpsert("d", {"k"}, members, [](size_t i, auto add) { add(KeyOf(i)); })));
  for (size_t start = 0; start < members; start += kBatchKeys) {
    const size_t end = std::min(start + kBatchKeys, members);
    std::string mset = absl::StrCat("*", 2 * (end - start) + 1, "\r\n", Bulk("MSET"));
    for (size_t i = start; i < end; ++i) mset += Bulk(KeyOf(i)) + Bulk(absl::StrCat(i + 1));
    std::vector<SurrogateKey> none;
    theirs[0].Send(mset);
    theirs[0].Receive(none);
  }

  std::vector<double> our_rates;
  std::vector<double> their_rates;
  for (size_t round = 0; round < rounds; ++round) {
    their_rates.push_back(Rate(work, [&](size_t i) { return theirs[i].LookUp(work[i].mgets); }));
    our_rates.push_back(Rate(work, [&](size_t i) {
      return std::move(*Must(ours[i].Lookup(work[i].request)).mutable_result()->mutable_keys());
    }));
  }
  uint64_t misses = 0;
  for (const Workload& w : work)
    misses += rounds * std::count(w.expected.begin(), w.expected.end(), kUnknownKey);
  const v1::GetStatusResponse status = Must(ours[0].GetStatus());
  Require(status.garbage().next_offset() == misses, "the log lacks misses");
  const auto small = SmallBatches(ours[0], theirs[0], members);
  WriteKeys(directory, members, work);

  const auto print = [](const char* name, double dimkey, double redis) {
    absl::PrintF(R"("%s": {"dimkey": %f, "Redis": %f}, )", name, dimkey, redis);
  };
  const auto each = [&](uint64_t bytes) {
    return static_cast<double>(bytes) / static_cast<double>(members);
  };
  absl::PrintF("{");
  print("rate", Median(our_rates) / 1e6, Median(their_rates) / 1e6);
  print("bytes", each(status.dimensions(0).index_bytes()), each(theirs[0].UsedMemory()));
  print("median", small[0][kSmallBatches / 2], small[1][kSmallBatches / 2]);
  print("p99", small[0][kSmallBatches * 99 / 100], small[1][kSmallBatches * 99 / 100]);
  absl::PrintF("\"keys\": %d}\n", kClients * kKeysPerClient);
}

}  // namespace dimkey
