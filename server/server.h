// The service over one store, in this process and optionally on a port.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/support/channel_arguments.h>

#include <chrono>
#include <memory>
#include <optional>

#include "core/base.h"
#include "dimkey/v1/schema.pb.h"
#include "storage/options.h"

namespace prometheus {
class Collectable;
}
namespace spdlog {
class logger;
}

namespace dimkey {

inline constexpr char kServiceName[] = "dimkey.v1.DimkeyService";

// PEM files. Without a certificate the port is plaintext.
struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string client_ca;  // If set, every caller needs a certificate that it signed.
};

// Past the first two, callers are told to come back later.
struct CallLimits {
  size_t calls = 512;  // In progress. Each holds a thread.
  // For parsed requests. As much again may be on its way in.
  size_t request_bytes = size_t{512} << 20;
  // A call whose caller neither sends nor reads for this long is cancelled. Zero is for ever.
  std::chrono::milliseconds stall_timeout{0};
};

struct ServerOptions {
  StoreOptions store;
  // HOST:PORT, where port 0 is any free one. If empty, only InProcessChannel reaches the service.
  std::string listen;
  TlsFiles tls;
  std::string token_file;                  // If empty, no token is asked for.
  std::filesystem::path backup_directory;  // If empty, backups are refused.
  CallLimits limits;
  std::optional<v1::Schema> schema;        // Applied before the first call.
  std::shared_ptr<spdlog::logger> logger;  // If null, nothing is logged.
};

class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);

  // Lets running calls finish for a few seconds, cancels the rest, and closes the store.
  ~Server();

  int port() const;
  // UNAVAILABLE while a replica can take no calls, and DATA_LOSS if it never will again.
  absl::Status health() const;
  // Sets what the health service on the port says.
  void SetServing(bool serving);
  // As Store::Forecast.
  void Forecast(size_t rows);
  std::shared_ptr<grpc::Channel> InProcessChannel(const grpc::ChannelArguments& arguments);
  // Must not be collected once the server is gone.
  std::shared_ptr<prometheus::Collectable> metrics() const;

 private:
  struct Parts;

  explicit Server(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace dimkey
