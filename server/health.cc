#include "server/health.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>

#include "core/display.h"
#include "server/server.h"

namespace dimkey {
namespace {

// Linking gRPC's reflection adds it to every server.
class WithoutPlugins : public grpc::ServerBuilderOption {
  void UpdateArguments(grpc::ChannelArguments*) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    plugins->clear();
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<HealthPort>> HealthPort::Start(const std::string& address) {
  std::unique_ptr<HealthPort> health(new HealthPort());
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  builder.SetOption(std::make_unique<WithoutPlugins>());
  // gRPC starts no server that has only its health service.
  builder.RegisterCallbackGenericService(&health->unimplemented_);
  builder.SetMaxReceiveMessageSize(1024);
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(size_t{32} << 20));
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &health->port_);
  health->server_ = builder.BuildAndStart();
  if (!health->server_) {
    return absl::UnavailableError(
        absl::StrCat("cannot serve health on ", Printable(address), "; is the port in use?"));
  }
  health->SetServing(false);
  return health;
}

HealthPort::~HealthPort() {
  if (server_) server_->Shutdown(std::chrono::system_clock::now());
}

void HealthPort::SetServing(bool serving) {
  server_->GetHealthCheckService()->SetServingStatus(kServiceName, serving);
}

}  // namespace dimkey
