// Batched lookups against dimkeyd and against Redis MGET, on the same keys, in turns.
#include <hiredis/hiredis.h>
#include <netinet/in.h>
#include <unistd.h>

#include <charconv>
#include <deque>
#include <future>
#include <random>

#include "bench/bench.h"

namespace dimkey {
namespace {

constexpr size_t kMembers = 1'000'000;
constexpr size_t kBatchKeys = 10'000;
constexpr size_t kKeysPerClient = 4'000'000;
constexpr size_t kClients = 2;
constexpr size_t kRounds = 7;

// One client's keys, ready to send in each side's own form, and the right answers.
struct Workload {
  v1::LookupRequest request;
  std::vector<std::string> mgets;
  std::vector<SurrogateKey> expected;
};

std::string Bulk(const std::string& text) {
  return absl::StrCat("$", text.size(), "\r\n", text, "\r\n");
}

Workload MakeWorkload(uint64_t seed) {
  std::mt19937_64 random(seed);
  Workload work;
  work.request.set_dimension("d");
  v1::Column& keys = *work.request.add_keys();
  for (size_t i = 0; i < kKeysPerClient; ++i) {
    const bool unknown = random() % 100 == 0;
    const uint64_t member = random() % kMembers;
    const std::string key = KeyOf(unknown ? kMembers + member : member);
    work.expected.push_back(unknown ? kUnknownKey : static_cast<SurrogateKey>(member) + 1);
    AppendText(keys, key);
    if (i % kBatchKeys == 0)
      work.mgets.push_back(absl::StrCat("*", kBatchKeys + 1, "\r\n", Bulk("MGET")));
    work.mgets.back() += Bulk(key);
  }
  return work;
}

int FreePort() {
  const int probe = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  socklen_t size = sizeof address;
  Require(bind(probe, reinterpret_cast<sockaddr*>(&address), size) == 0 &&
              getsockname(probe, reinterpret_cast<sockaddr*>(&address), &size) == 0,
          "no free port");
  close(probe);
  return ntohs(address.sin_port);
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

}  // namespace

void BenchLookup() {
  const TempDir directory;
  const Daemon daemon(directory / "data");
  const int port = FreePort();
  // Redis gets huge pages, as the key index does, and persists nothing.
  const Process redis_server({"env", "MALLOC_CONF=thp:always", "redis-server", "--disable-thp",
                              "no", "--bind", "127.0.0.1", "--port", absl::StrCat(port), "--save",
                              "", "--appendonly", "no", "--dir", directory.path()});
  redis_server.AwaitOutput("Ready to accept");

  std::deque<Client> ours;
  std::deque<Redis> theirs;
  std::vector<Workload> work;
  for (size_t i = 0; i < kClients; ++i) {
    ours.emplace_back(daemon.address());
    theirs.emplace_back(port);
    work.push_back(MakeWorkload(i));
  }
  Apply(ours[0], "dimensions: [{name: d, key: [{name: k}]}]");
  Must(ours[0].Upsert(MakeUpsert("d", {"k"}, kMembers, [](size_t i, auto add) { add(KeyOf(i)); })));
  for (size_t start = 0; start < kMembers; start += kBatchKeys) {
    std::string mset = absl::StrCat("*", 2 * kBatchKeys + 1, "\r\n", Bulk("MSET"));
    for (size_t i = start; i < start + kBatchKeys; ++i)
      mset += Bulk(KeyOf(i)) + Bulk(absl::StrCat(i + 1));
    std::vector<SurrogateKey> none;
    theirs[0].Send(mset);
    theirs[0].Receive(none);
  }

  std::vector<double> our_rates;
  std::vector<double> their_rates;
  for (size_t round = 0; round < kRounds; ++round) {
    their_rates.push_back(Rate(work, [&](size_t i) { return theirs[i].LookUp(work[i].mgets); }));
    our_rates.push_back(Rate(work, [&](size_t i) {
      return std::move(*Must(ours[i].Lookup(work[i].request)).mutable_result()->mutable_keys());
    }));
  }
  uint64_t misses = 0;
  for (const Workload& w : work)
    misses += kRounds * std::count(w.expected.begin(), w.expected.end(), kUnknownKey);
  Require(Must(ours[0].GetStatus()).garbage().next_offset() == misses, "the log lacks misses");

  absl::PrintF(
      "lookup: %d members, 16-byte keys, batches of %d, 1%% unknown, %d clients; median of %d\n",
      kMembers, kBatchKeys, kClients, kRounds);
  absl::PrintF("  Redis MGET  %6.1f M keys/s\n", Median(their_rates) / 1e6);
  absl::PrintF("  dimkeyd     %6.1f M keys/s, %.1f times Redis, with %d misses synced to its log\n",
               Median(our_rates) / 1e6, Median(our_rates) / Median(their_rates), misses);
}

}  // namespace dimkey
