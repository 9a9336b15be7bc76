#include "server/gate.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/limits.h"
#include "server/request_size.h"

namespace dimkey {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kPushback(50);
// When the server stops, a stream that has been quiet for this long is not waited for.
constexpr milliseconds kIdle(500);

absl::Status Stopping() { return absl::UnavailableError("the server is stopping"); }
absl::Status CallerGone() { return absl::CancelledError("the caller has gone"); }

}  // namespace

Gate::Gate(Access& access, const CallLimits& limits) : access_(access), limits_(limits) {
  if (limits.stall_timeout.count() > 0) watchdog_ = std::thread(&Gate::CancelStalledCalls, this);
}

Gate::~Gate() {
  {
    const std::lock_guard lock(mutex_);
    ended_ = true;
  }
  ending_.notify_all();
  if (watchdog_.joinable()) watchdog_.join();
}

void Gate::CancelStalledCalls() {
  std::unique_lock lock(mutex_);
  while (!ending_.wait_for(lock, limits_.stall_timeout / 10, [&] { return ended_; })) {
    for (Call* call : calls_) {
      if (call->HasWaited(limits_.stall_timeout)) call->context_.TryCancel();
    }
  }
}

void Gate::Drain(milliseconds grace) {
  const auto deadline = Call::Clock::now() + grace;
  std::unique_lock lock(mutex_);
  while (Call::Clock::now() < deadline &&
         !std::all_of(calls_.begin(), calls_.end(), [](Call* c) { return c->HasWaited(kIdle); })) {
    released_.wait_for(lock, milliseconds(5));
  }
}

Call::~Call() {
  if (!entered_) return;
  Release();
  const std::lock_guard lock(gate_.mutex_);
  gate_.calls_.erase(this);
  if (gate_.closed_) gate_.released_.notify_all();
}

// A stream is asked again at each step, so that revoking a token ends it.
absl::Status Call::Authorise() {
  ASSIGN_OR_RETURN(caller_, gate_.access_.Identify(context_));
  return CheckRole(caller_, method_);
}

void Call::AskToRetry() {
  pushed_back_ = true;
  context_.AddTrailingMetadata(kPushbackHeader, absl::StrCat(kPushback.count()));
}

absl::Status Call::PushBack(string_view why) {
  AskToRetry();
  return absl::ResourceExhaustedError(absl::StrCat("the server is overloaded: ", why));
}

absl::Status Call::Enter(bool costly) {
  costly_ = costly;
  RETURN_IF_ERROR(Authorise());
  const std::lock_guard lock(gate_.mutex_);
  if (gate_.closed_) return Stopping();
  if (gate_.calls_.size() >= gate_.limits_.calls + (costly ? gate_.limits_.calls / 8 : 0)) {
    return PushBack(absl::StrCat("it has --max-calls, ", gate_.limits_.calls, ", in progress"));
  }
  gate_.calls_.insert(this);
  entered_ = true;
  return absl::OkStatus();
}

// Refusing a stream's later message would waste its earlier ones, so that one waits. No call holds
// memory while it waits for more, or for its caller.
absl::Status Call::Reserve(size_t bytes) {
  std::unique_lock lock(gate_.mutex_);
  const auto fits = [&] { return gate_.request_bytes_ + bytes <= gate_.limits_.request_bytes; };
  if (costly_ || requests_ > 1) gate_.released_.wait_for(lock, std::chrono::minutes(1), fits);
  if (!fits()) return PushBack("its --request-memory is in use");
  gate_.request_bytes_ += reserved_ = bytes;
  return absl::OkStatus();
}

void Call::Release() {
  if (reserved_ == 0) return;
  const std::lock_guard lock(gate_.mutex_);
  gate_.request_bytes_ -= std::exchange(reserved_, 0);
  gate_.released_.notify_all();
}

bool Call::AwaitCaller(absl::FunctionRef<bool()> transfer) {
  Release();
  waiting_since_ = Clock::now();
  const bool done = transfer();
  waiting_since_ = Clock::time_point::max();
  return done;
}

absl::StatusOr<bool> Call::Read(google::protobuf::Message& request) {
  grpc::ByteBuffer bytes;
  if (!AwaitCaller([&] { return stream_.Read(&bytes); })) return false;
  if (++requests_ > 1) RETURN_IF_ERROR(Authorise());
  {
    grpc::ProtoBufferReader reader(&bytes);
    ASSIGN_OR_RETURN(const size_t size,
                     MeasureRequest(reader, *request.GetDescriptor(), gate_.limits_.request_bytes));
    RETURN_IF_ERROR(Reserve(size));
  }
  grpc::ProtoBufferReader reader(&bytes);
  if (request.ParseFromZeroCopyStream(&reader)) return true;
  return Invalid("the request does not parse; is every string UTF-8?");
}

absl::Status Call::Write(const google::protobuf::MessageLite& response) {
  RETURN_IF_ERROR(Authorise());
  return AwaitCaller([&] { return stream_.Write(response); }) ? absl::OkStatus() : CallerGone();
}

absl::Status Call::Reply(const google::protobuf::MessageLite& response) {
  // A last message leaves together with the status, after the handler and so out of the watchdog's
  // sight. That is for those that no caller is slow to take.
  grpc::WriteOptions options;
  if (response.ByteSizeLong() <= size_t{1} << 20) options.set_last_message();
  return AwaitCaller([&] { return stream_.Write(response, options); }) ? absl::OkStatus()
                                                                       : CallerGone();
}

absl::Status Call::Repeat(bool follow, absl::FunctionRef<absl::Status()> step) {
  if (!follow) return step();
  const absl::Cleanup leave = [&] { --gate_.followers_; };
  if (++gate_.followers_ > kMaxFollowers) {
    return absl::ResourceExhaustedError(absl::StrCat("the limit is ", kMaxFollowers, " followers"));
  }
  while (!context_.IsCancelled()) {
    if (gate_.closed_) return Stopping();
    RETURN_IF_ERROR(Authorise());
    RETURN_IF_ERROR(step());
  }
  return absl::OkStatus();
}

}  // namespace dimkey
