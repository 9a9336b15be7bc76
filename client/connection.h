// A channel to the service, and the policy for deadlines and retries on it.
#pragma once

#include <grpcpp/grpcpp.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>

#include "core/base.h"
#include "dimkey/v1/service.grpc.pb.h"

namespace dimkey {

struct ClientOptions {
  // The deadline of one attempt at a lookup or another short call.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);
  // The same for a call that may read or write a whole dimension. Following has no deadline.
  std::chrono::milliseconds load_timeout = std::chrono::hours(6);
  // How long to go on retrying while the server is unavailable, as during a restart. A server that
  // has never answered gets at most a second.
  std::chrono::milliseconds retry_for = std::chrono::seconds(60);
  size_t batch_rows = 10'000;
  size_t batches_in_flight = 8;
};

// Thread-safe.
class Connection {
 public:
  using Stub = v1::DimkeyService::Stub;
  using Clock = std::chrono::system_clock;

  // What a channel needs to carry the service's largest messages and to notice a lost server.
  static grpc::ChannelArguments ChannelArguments();

  // `name` says in errors where the channel leads.
  Connection(const std::shared_ptr<grpc::Channel>& channel, std::string name, ClientOptions options)
      : stub_(v1::DimkeyService::NewStub(channel)), name_(std::move(name)), options_(options) {}

  Stub& stub() const { return *stub_; }
  const ClientOptions& options() const { return options_; }

  // One call's attempts.
  class Retries {
   public:
    explicit Retries(Connection& connection) : connection_(connection) {}

    // Takes an attempt's outcome. Returns true, after a pause, if another should follow; otherwise
    // status() is the call's.
    bool Again(const grpc::Status& outcome);
    // The server answered, so a later failure is a new outage.
    void Progressed();
    const absl::Status& status() const { return status_; }

   private:
    Connection& connection_;
    std::optional<Clock::time_point> failing_since_;
    std::chrono::milliseconds pause_{10};
    absl::Status status_;
  };

 private:
  std::unique_ptr<Stub> stub_;
  std::string name_;
  ClientOptions options_;
  std::atomic<bool> reached_{false};
};

}  // namespace dimkey
