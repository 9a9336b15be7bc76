// What a replica does in the background, and how erased values leave PostgreSQL and its files.
#include "storage/format.h"
#include "storage/replica/replica.h"

namespace dimkey {

void Replica::Repeat(std::chrono::milliseconds interval, std::function<void()> step) {
  threads_.emplace_back([this, interval, step = std::move(step)] {
    while (Pause(Clock::now() + interval).ok()) step();
  });
}

absl::Status Replica::Pause(Clock::time_point until) {
  std::unique_lock lock(mutex_);
  if (until > Clock::now()) closed_.wait_until(lock, until, [&] { return closing_; });
  return closing_ ? Usable() : stopped_;
}

// Each has a thread, because any of them may take long. A step that fails is tried again.
void Replica::Start(uint64_t log_bytes) {
  checkpoint_log_bytes_ = log_bytes;
  Repeat(kPollInterval, [this] { CheckOrProbe(true).IgnoreError(); });
  Repeat(kPollInterval / 2, [this] { Follow(); });
  Repeat(std::chrono::seconds(1), [this] {
    PurgeFiles().IgnoreError();
    CheckpointWhatIsDue().IgnoreError();
  });
}

void Replica::Stop() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  closed_.notify_all();
  changed_.notify_all();
  for (std::thread& thread : std::exchange(threads_, {})) thread.join();
}

void Replica::Follow() {
  std::unique_lock lock(mutex_);
  std::vector<StreamId> behind = StreamsBehind();
  std::erase_if(behind, [&](StreamId stream) { return streams_[stream].busy; });
  lock.unlock();
  absl::Status followed;
  for (const StreamId stream : behind) followed.Update(Await(stream));
  lock.lock();
  following_ = followed;
}

absl::Status Replica::Checkpoint(std::span<const StreamId> ids, bool erasure) {
  struct Written {
    StreamId stream;
    StreamPosition position;
    uint64_t bytes = 0;
    std::optional<Database::Reader> reader{};
  };
  std::vector<Written> checkpoints;
  RETURN_IF_ERROR(Check());
  for (const StreamId id : ids) {
    RETURN_IF_ERROR(Await(id, [&] {
      const std::lock_guard lock(mutex_);
      const Stream& stream = streams_[id];
      if (stream.cached.number == 0) return absl::OkStatus();
      Written& own = checkpoints.emplace_back(Written{id, stream.cached});
      if (stream.cached.number > stream.known.horizon) own.reader = DatabaseOf(id).Snapshot();
      return absl::OkStatus();
    }));
  }
  // By then, replicas that are up have fetched these commits, and need not start over.
  const Clock::time_point followed = Clock::now() + 4 * kPollInterval;
  ASSIGN_OR_RETURN(const Sessions::Lease session, sessions_.Borrow());
  for (Written& own : checkpoints) {
    RETURN_IF_ERROR(session.InTransaction("BEGIN", [&] {
      if (own.reader) {
        ASSIGN_OR_RETURN(own.bytes,
                         tables::WriteCheckpoint(session, own.stream, own.position, *own.reader,
                                                 [&] { return Pause({}); }));
        own.reader.reset();
      }
      RETURN_IF_ERROR(Pause(followed));
      return tables::MoveHorizon(session, own.stream, own.position, own.bytes, erasure);
    }));
  }
  return absl::OkStatus();
}

absl::Status Replica::CheckpointWhatIsDue() {
  RETURN_IF_ERROR(Status().health);
  const auto due = [&]() -> absl::StatusOr<std::vector<StreamId>> {
    ASSIGN_OR_RETURN(const Sessions::Lease session, sessions_.Borrow());
    return tables::DueForCheckpoint(session, checkpoint_log_bytes_);
  };
  ASSIGN_OR_RETURN(std::vector<StreamId> streams, due());
  if (streams.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Turn turn, Take(kUpkeepStream, /*wait=*/false));
  ASSIGN_OR_RETURN(streams, due());  // Another replica may just have done it.
  return Checkpoint(streams, /*erasure=*/false);
}

absl::Status Replica::PurgeFiles() {
  const std::lock_guard purging(purging_);
  std::vector<std::pair<StreamId, uint64_t>> pending;
  std::unique_lock lock(mutex_);
  for (const auto& [id, stream] : streams_) {
    if (stream.purged < stream.known.erased) pending.emplace_back(id, stream.known.erased);
  }
  lock.unlock();
  for (const auto& [id, erased] : pending) {
    RETURN_IF_ERROR(Await(id));
    Database& database = DatabaseOf(id);
    RETURN_IF_ERROR(database.Purge(RangesOf(id)));
    RETURN_IF_ERROR(database.Apply({{{Family::kLog, keys::Purged(id), keys::Number(erased)}}, {}}));
    const std::lock_guard guard(mutex_);
    streams_[id].purged = erased;
  }
  return absl::OkStatus();
}

absl::Status Replica::Purge(std::span<const StreamId> streams) {
  RETURN_IF_ERROR(Checkpoint(streams, /*erasure=*/true));
  RETURN_IF_ERROR(Check());
  return PurgeFiles();
}

absl::Status Replica::EndRecovery() {
  ASSIGN_OR_RETURN(const Sessions::Lease session, sessions_.Borrow());
  return tables::EndRecovery(session, id_);
}

}  // namespace dimkey
