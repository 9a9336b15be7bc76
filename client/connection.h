// A channel to the service, and the policy for deadlines and retries on it.
#pragma once

#include <grpcpp/grpcpp.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/base.h"
#include "dimkey/v1/service.grpc.pb.h"

namespace dimkey {

struct ClientOptions {
  // The deadline of one attempt at a lookup or another short call.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);
  // The same for a call that may read or write a whole dimension. Following has no deadline.
  std::chrono::milliseconds load_timeout = std::chrono::hours(6);
  // How long to go on retrying while the server is overloaded, or unavailable as during a restart.
  // A server that has never answered gets at most a second.
  std::chrono::milliseconds retry_for = std::chrono::seconds(60);
  size_t batch_rows = 20'000;
  size_t batches_in_flight = 8;
};

// How to reach a dimkeyd and prove who calls. The files are PEM, but for the token's.
struct Credentials {
  bool tls = false;     // Implied by any of the next three.
  std::string ca_file;  // Signs the server's certificate. Default: the system's roots.
  std::string cert_file;
  std::string key_file;
  std::string token;
  // In place of `token`. It is read again if the server refuses what it had.
  std::string token_file;
};

// Thread-safe.
class Connection {
 public:
  using Stub = v1::DimkeyService::Stub;
  using Clock = std::chrono::system_clock;

  // What a channel needs to carry the service's largest messages and to notice a lost server.
  static grpc::ChannelArguments ChannelArguments();

  // A channel to HOST:PORT, which spreads calls over the name's addresses. Fails rather than send a
  // token in plaintext beyond loopback.
  static absl::StatusOr<std::shared_ptr<grpc::Channel>> MakeChannel(const std::string& address,
                                                                    const Credentials& credentials);

  using Channels = std::vector<std::shared_ptr<grpc::Channel>>;
  // One for each HOST:PORT in a list with commas.
  static absl::StatusOr<Channels> MakeChannels(const std::string& addresses,
                                               const Credentials& credentials);

  // The channels lead to replicas of one store, and `name` says in errors where.
  // REQUIRES: at least one.
  Connection(Channels channels, std::string name, ClientOptions options);

  // Every later call carries the token of `credentials`, if they have one.
  // REQUIRES: the channel was made with them, and no call runs.
  absl::Status UseToken(const Credentials& credentials);
  // For one attempt at a call. Without a timeout it has no deadline.
  std::unique_ptr<grpc::ClientContext> NewContext(std::optional<std::chrono::milliseconds> timeout);

  // For one attempt at a call: of the next channel that is not known to be down.
  Stub& stub() { return *stubs_[Choose()]; }
  const ClientOptions& options() const { return options_; }

  // One call's attempts.
  class Retries {
   public:
    explicit Retries(Connection& connection) : connection_(connection) {}

    // Takes an attempt's outcome. Returns true, after a pause, if another should follow; otherwise
    // status() is the call's.
    bool Again(const grpc::Status& outcome, const grpc::ClientContext& context);
    // The server answered, so a later failure is a new outage.
    void Progressed();
    const absl::Status& status() const { return status_; }

   private:
    Connection& connection_;
    std::optional<Clock::time_point> failing_since_;
    std::chrono::milliseconds pause_{10};
    bool reread_token_ = false;
    absl::Status status_;
  };

 private:
  size_t Choose();
  absl::Status ReadTokenFile();
  absl::Status SetToken(string_view token, string_view source);

  const Channels channels_;
  std::vector<std::unique_ptr<Stub>> stubs_;
  std::atomic<size_t> next_;
  std::string name_;
  ClientOptions options_;
  std::atomic<bool> reached_{false};
  std::string token_file_;
  std::mutex mutex_;
  std::string authorization_;
};

}  // namespace dimkey
