#pragma once

#include <mutex>
#include <shared_mutex>

namespace dimkey {

// A shared mutex whose writer is not starved by a stream of readers, as glibc's is. absl::Mutex
// would do too, but ThreadSanitizer cannot see into a distribution's build of it.
class FairMutex {
 public:
  void lock() {
    const std::lock_guard turn(turnstile_);
    shared_.lock();
  }
  void unlock() { shared_.unlock(); }

  void lock_shared() {
    const std::lock_guard turn(turnstile_);
    shared_.lock_shared();
  }
  void unlock_shared() { shared_.unlock_shared(); }

 private:
  std::mutex turnstile_;
  std::shared_mutex shared_;
};

}  // namespace dimkey
