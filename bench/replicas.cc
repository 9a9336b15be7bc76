// What replicas cost: the same work on a single server and on replicas of a PostgreSQL that syncs.
#include <deque>
#include <future>
#include <random>

#include "bench/bench.h"
#include "tests/postgres_server.h"

namespace dimkey {
namespace {

constexpr size_t kSharedMembers = 1'000'000;
constexpr size_t kKeysInRound = 4'000'000;
constexpr size_t kLookupRounds = 9;

struct Probes {
  v1::LookupRequest request;
  std::vector<SurrogateKey> expected;
};

Probes MakeProbes(uint64_t seed, size_t keys, uint64_t unknown_percent) {
  std::mt19937_64 random(seed);
  Probes probes;
  probes.request.set_dimension("d");
  v1::Column& column = *probes.request.add_keys();
  for (size_t i = 0; i < keys; ++i) {
    const bool unknown = random() % 100 < unknown_percent;
    const uint64_t member = random() % kSharedMembers;
    AppendText(column, KeyOf(unknown ? kSharedMembers + member : member));
    probes.expected.push_back(unknown ? kUnknownKey : static_cast<SurrogateKey>(member) + 1);
  }
  return probes;
}

void Ask(Client& client, const Probes& probes) {
  const v1::LookupResponse response = Must(client.Lookup(probes.request));
  const auto& keys = response.result().keys();
  Require(std::equal(keys.begin(), keys.end(), probes.expected.begin(), probes.expected.end()),
          "wrong keys");
}

// Runs work(i) for each of the clients at once.
template <typename Work>
double SecondsForAll(size_t clients, Work work) {
  return Seconds([&] {
    std::vector<std::future<void>> running;
    running.reserve(clients);
    for (size_t i = 0; i < clients; ++i) running.push_back(std::async(std::launch::async, work, i));
    for (std::future<void>& one : running) one.get();
  });
}

// How many times a second the clients can do work(client, n), for an n that never repeats.
template <typename Work>
double CallRate(const std::string& address, size_t clients, size_t calls, Work work) {
  static std::atomic<size_t> next{0};
  std::deque<Client> own;
  for (size_t i = 0; i < clients; ++i) Must(own.emplace_back(address).GetStatus());
  return static_cast<double>(clients * calls) / SecondsForAll(clients, [&](size_t i) {
           for (size_t call = 0; call < calls; ++call) work(own[i], next++);
         });
}

void CompareLookups(const std::string& single, const std::string& replica) {
  const ClientOptions options{.batch_rows = 10'000};
  Client clients[2][2] = {{Client(single, options), Client(single, options)},
                          {Client(replica, options), Client(replica, options)}};
  for (const uint64_t unknown : {0, 1}) {
    const Probes probes[] = {MakeProbes(0, kKeysInRound, unknown),
                             MakeProbes(1, kKeysInRound, unknown)};
    std::vector<double> rates[2];
    for (size_t turn = 0; turn < 2 * kLookupRounds; ++turn) {
      const double seconds =
          SecondsForAll(2, [&](size_t i) { Ask(clients[turn % 2][i], probes[i]); });
      rates[turn % 2].push_back(2 * kKeysInRound / seconds / 1e6);
    }
    absl::PrintF("  M keys/s in batches of 10,000, %d%% unknown %9.1f %9.1f   (%.0f%%)\n", unknown,
                 Median(rates[0]), Median(rates[1]), 100 * Median(rates[1]) / Median(rates[0]));
  }
  Require(Must(clients[0][0].GetStatus()).garbage().next_offset() ==
              Must(clients[1][0].GetStatus()).garbage().next_offset(),
          "the garbage logs differ");
}

}  // namespace

void BenchReplicas(const Arguments&) {
  const TempDir directory;
  const PostgresServer postgres({"fsync=on"});
  const std::vector<std::string> shared = {"--postgres", postgres.url()};
  const Daemon single(directory / "single");
  const Daemon first(directory / "first", shared);
  absl::PrintF(
      "replicas: %d members of 110 bytes; PostgreSQL, servers and clients on one machine\n",
      kSharedMembers);
  absl::PrintF("%52s %9s\n", "single", "1 replica");

  const v1::UpsertRequest members =
      MakeUpsert("d", {"k", "v"}, kSharedMembers, [](size_t i, auto add) {
        add(KeyOf(i));
        add(absl::StrFormat("%094d", i));
      });
  const auto load = [&](const Daemon& daemon) {
    Client client(daemon.address());
    Apply(client, "dimensions: [{name: d, key: [{name: k}], attributes: [{name: v}]}]");
    return Seconds([&] { Must(client.Upsert(members)); });
  };
  const double single_load = load(single);
  absl::PrintF("  %-40s %9.2f %9.2f\n", "seconds to load them", single_load, load(first));
  const double bytes = std::stod(postgres.Sql("SELECT pg_total_relation_size('dimkey_log')"));
  std::deque<Daemon> others;
  const double rebuild = Seconds([&] { others.emplace_back(directory / "second", shared); });
  others.clear();
  CompareLookups(single.address(), first.address());

  const Probes hit = MakeProbes(2, 1, 0);
  const Probes misses = MakeProbes(3, 100, 100);
  const auto small_calls = [&](const std::string& address) {
    return std::array{
        CallRate(address, 1, 2000, [&](Client& client, size_t) { Ask(client, hit); }),
        CallRate(address, 16, 300, [&](Client& client, size_t) { Ask(client, hit); }),
        CallRate(address, 1, 300, [&](Client& client, size_t) { Ask(client, misses); }),
        CallRate(address, 48, 50, [&](Client& client, size_t) { Ask(client, misses); }),
        CallRate(address, 6, 60, [&](Client& client, size_t n) {
          Must(client.Upsert(MakeUpsert("d", {"k", "v"}, 1, [&](size_t, auto add) {
            add(n);
            add("new");
          })));
        })};
  };
  const auto on_single = small_calls(single.address());
  const auto on_one = small_calls(first.address());
  for (const char* name : {"second", "third"}) others.emplace_back(directory / name, shared);
  const auto on_three = small_calls(
      absl::StrCat(first.address(), ",", others[0].address(), ",", others[1].address()));
  absl::PrintF("  %-40s %9s %9s %10s\n", "calls a second", "", "", "3 replicas");
  const char* const names[] = {"one key, 1 client", "one key, 16 clients", "100 misses, 1 client",
                               "100 misses, 48 clients", "one new member, 6 clients"};
  for (size_t i = 0; i < on_single.size(); ++i) {
    absl::PrintF("    %-38s %9.0f %9.0f %10.0f\n", names[i], on_single[i], on_one[i], on_three[i]);
  }
  absl::PrintF("  a member takes %.0f bytes in PostgreSQL; an empty replica is ready in %.2f s\n",
               bytes / kSharedMembers, rebuild);
}

}  // namespace dimkey
