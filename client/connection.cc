#include "client/connection.h"

#include <algorithm>
#include <thread>

#include "core/limits.h"

namespace dimkey {

grpc::ChannelArguments Connection::ChannelArguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // gRPC's own retries skip large requests, and would copy the others for nothing.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // Business keys should not go to a web proxy because the shell has http_proxy set.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Two clients in one process get two connections, and so two threads reading on the server.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return arguments;
}

void Connection::Retries::Progressed() {
  connection_.reached_ = true;
  failing_since_.reset();
}

bool Connection::Retries::Again(const grpc::Status& outcome) {
  status_ = {static_cast<absl::StatusCode>(outcome.error_code()), outcome.error_message()};
  if (!absl::IsUnavailable(status_)) {
    Progressed();
    return false;
  }
  constexpr std::chrono::milliseconds kSecondLong(1000);
  const auto retry_for = connection_.options_.retry_for;
  const auto patience = connection_.reached_ ? retry_for : std::min(retry_for, kSecondLong);
  if (!failing_since_) failing_since_ = Clock::now();
  if (Clock::now() - *failing_since_ >= patience) {
    status_ = Within("no dimkeyd answers at " + connection_.name_, status_);
    return false;
  }
  std::this_thread::sleep_for(pause_);
  pause_ = std::min(pause_ * 2, kSecondLong / 2);
  return true;
}

}  // namespace dimkey
