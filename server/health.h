// A plaintext port that serves grpc.health.v1 and nothing else, for probes that cannot use TLS.
#pragma once

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server.h>

#include "core/base.h"

namespace dimkey {

// The service "" is SERVING for as long as this lives.
class HealthPort {
 public:
  static absl::StatusOr<std::unique_ptr<HealthPort>> Start(const std::string& address);
  ~HealthPort();

  int port() const { return port_; }
  // Says whether dimkey.v1.DimkeyService is SERVING. At first it is not.
  void SetServing(bool serving);

 private:
  HealthPort() = default;

  grpc::CallbackGenericService unimplemented_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
};

}  // namespace dimkey
