#pragma once

#include <memory>
#include <mutex>

#include "storage/replica/streams.h"

namespace dimkey {

// The right to commit to a stream, among all the replicas of a store. While it is held, this one
// has all the stream's commits. On a single server it is empty. For the thread that took it.
class Turn {
 public:
  // Waits for the turn. It is empty, too, if this thread has it already.
  static absl::StatusOr<Turn> Take(const Database& database, StreamId stream);

  Turn();
  Turn(Turn&&) noexcept;
  Turn& operator=(Turn&&) noexcept;
  ~Turn();

  // Readers that need a commit of this turn wait until its end, or until this says that what the
  // replica keeps in memory has all of them.
  void Reveal();

 private:
  friend class Replica;
  struct Held;

  std::unique_ptr<Held> held_;
};

// A turn, and then the mutex that keeps this process's threads apart.
class WriteLock {
 public:
  static absl::StatusOr<WriteLock> Take(const Database& database, StreamId stream,
                                        std::mutex& mutex) {
    WriteLock lock;
    ASSIGN_OR_RETURN(lock.turn_, Turn::Take(database, stream));
    lock.local_ = std::unique_lock(mutex);
    return lock;
  }

  void Reveal() { turn_.Reveal(); }
  void unlock() {
    local_.unlock();
    turn_ = Turn();
  }

 private:
  Turn turn_;
  std::unique_lock<std::mutex> local_;
};

}  // namespace dimkey
