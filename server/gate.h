// What every call passes through: credentials first, then a place among the calls in progress, and
// only then are its bytes read, measured and parsed.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/sync_stream.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "server/access.h"
#include "server/server.h"

namespace dimkey {

class Call;

// Thread-safe.
class Gate {
 public:
  Gate(Access& access, const CallLimits& limits);
  ~Gate();

  // Refuses new calls and ends those that follow something.
  void Close() { closed_ = true; }
  // Returns once every call has ended or gone idle, or after `grace`. REQUIRES: Close.
  void Drain(std::chrono::milliseconds grace);

 private:
  friend class Call;

  void CancelStalledCalls();

  Access& access_;
  const CallLimits limits_;
  std::atomic<bool> closed_{false};
  std::atomic<size_t> followers_{0};

  std::mutex mutex_;
  absl::flat_hash_set<Call*> calls_;
  size_t request_bytes_ = 0;
  std::condition_variable released_;
  std::condition_variable ending_;
  bool ended_ = false;
  std::thread watchdog_;
};

// One call of any shape. For one thread.
class Call {
 public:
  using Stream = grpc::ServerReaderWriter<google::protobuf::MessageLite, grpc::ByteBuffer>;

  Call(Gate& gate, string_view method, grpc::ServerContext& context, Stream& stream)
      : gate_(gate), method_(method), context_(context), stream_(stream) {}
  ~Call();

  // A call that is `costly` for its caller to repeat is the last to be refused.
  // REQUIRES, for all that follows: this succeeded.
  absl::Status Enter(bool costly);

  // Returns false at the end of the caller's messages, or if the caller has gone.
  absl::StatusOr<bool> Read(google::protobuf::Message& request);
  absl::Status Write(const google::protobuf::MessageLite& response);
  // As Write, for a call's last response.
  absl::Status Reply(const google::protobuf::MessageLite& response);

  // Runs `step` once or, to follow, until the call, its credentials or the server end.
  absl::Status Repeat(bool follow, absl::FunctionRef<absl::Status()> step);

  // Replaces what a request says of its user with the name that the credentials have, if any.
  void Sign(std::string& user) const {
    if (!caller_.name.empty()) user = caller_.name;
  }

  const std::string& caller() const { return caller_.name; }
  std::string peer() const { return context_.peer(); }
  // Tells the caller, with the status, when to try again.
  void AskToRetry();
  // The call was refused for now, and the caller told when to try again.
  bool pushed_back() const { return pushed_back_; }

 private:
  friend class Gate;
  using Clock = std::chrono::steady_clock;

  absl::Status Authorise();
  absl::Status PushBack(string_view why);
  absl::Status Reserve(size_t bytes);
  void Release();
  // Runs a read or write, which lasts as long as the caller likes.
  bool AwaitCaller(absl::FunctionRef<bool()> transfer);
  bool HasWaited(Clock::duration time) const { return waiting_since_.load() < Clock::now() - time; }

  Gate& gate_;
  const string_view method_;
  grpc::ServerContext& context_;
  Stream& stream_;
  Caller caller_;
  bool entered_ = false;
  bool costly_ = false;
  bool pushed_back_ = false;
  size_t requests_ = 0;
  size_t reserved_ = 0;
  std::atomic<Clock::time_point> waiting_since_{Clock::time_point::max()};
};

}  // namespace dimkey
