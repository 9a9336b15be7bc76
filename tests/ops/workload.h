// Concurrent upserts and lookups on kOpsSchema that remember what they were told, to hold the store
// to it after a crash.
#pragma once

#include <atomic>
#include <mutex>
#include <random>
#include <thread>

#include "tests/ops/support.h"

namespace dimkey {

class Workload {
 public:
  explicit Workload(uint32_t seed) : random_(seed) {}
  ~Workload() { Join(); }

  // Each thread goes on until a call fails.
  void Start(const std::string& address);
  void Join();
  // Since Start.
  int answers() const { return answers_; }

  // What is wrong with the store: a load or miss that was acknowledged and is lost, one that is
  // half done, or a key that has changed its meaning. What it has is then held to be acknowledged
  // too.
  Texts Check(Client& client);

 private:
  struct Attempt {
    int rows = 0;
    bool acknowledged = false;
  };
  struct Version {
    std::string member;
    std::string city;  // Empty if only a lookup has shown the key.
  };

  bool Upsert(Client& client, std::mt19937& random);
  bool Resolve(Client& client, std::mt19937& random);
  void Saw(const std::string& dimension, SurrogateKey key, const Version& version);
  void CheckAttempts(const char* what, std::map<std::string, Attempt>& attempts,
                     std::map<std::string, int> found);

  std::mt19937 random_;
  std::vector<std::thread> threads_;
  std::atomic<int> answers_{0};

  std::mutex mutex_;
  std::map<std::string, Attempt> upserts_;
  std::map<std::string, Attempt> lookups_;
  std::map<std::pair<std::string, SurrogateKey>, Version> keys_;
  Texts problems_;
};

}  // namespace dimkey
