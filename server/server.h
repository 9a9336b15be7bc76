// The service over one store, in this process and optionally on a port.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/support/channel_arguments.h>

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

struct ServerOptions {
  StoreOptions store;
  // HOST:PORT, where port 0 is any free one. If empty, only InProcessChannel reaches the service.
  std::string listen;
  std::optional<v1::Schema> schema;        // Applied before the first call.
  std::shared_ptr<spdlog::logger> logger;  // If null, nothing is logged.
};

class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);

  // Lets running calls finish for a few seconds, cancels the rest, and closes the store.
  ~Server();

  int port() const;
  std::shared_ptr<grpc::Channel> InProcessChannel(const grpc::ChannelArguments& arguments);
  // Must not be collected once the server is gone.
  std::shared_ptr<prometheus::Collectable> metrics() const;

 private:
  struct Parts;

  explicit Server(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace dimkey
