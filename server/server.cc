#include "server/server.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>

#include "core/limits.h"
#include "server/log.h"
#include "server/service.h"

namespace dimkey {
namespace {

constexpr auto kShutdownGrace = std::chrono::seconds(5);

// Each call in progress holds a thread and up to one message.
constexpr int kMaxCalls = 1024;

}  // namespace

struct Server::Parts {
  std::unique_ptr<Store> store;
  std::shared_ptr<spdlog::logger> logger;
  std::shared_ptr<Metrics> metrics;
  std::unique_ptr<Service> service;
  std::unique_ptr<grpc::Server> server;
  int port = 0;
};

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  auto parts = std::make_unique<Parts>();
  ASSIGN_OR_RETURN(parts->store, Store::Open(options.store));
  if (options.schema) {
    v1::ApplySchemaRequest request;
    *request.mutable_schema() = *options.schema;
    request.set_user("dimkeyd");
    RETURN_IF_ERROR(Within("the schema", parts->store->ApplySchema(request).status()));
  }
  parts->logger = options.logger ? options.logger : MakeLogger(spdlog::level::off);
  parts->metrics = std::make_shared<Metrics>(*parts->store);
  parts->service = std::make_unique<Service>(*parts->store, *parts->metrics, *parts->logger);

  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  builder.RegisterService(parts->service.get());
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxCalls));
  // With the default of two, a thread would start and end for nearly every batch in flight.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 32);
  // Two stores behind one port would issue the same keys.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // Notice a client that has vanished, and allow clients the pings by which they do the same.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 10'000);
  if (!options.listen.empty()) {
    builder.AddListeningPort(options.listen, grpc::InsecureServerCredentials(), &parts->port);
  }
  parts->server = builder.BuildAndStart();
  if (!parts->server) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", Printable(options.listen), "; is the port in use?"));
  }
  parts->server->GetHealthCheckService()->SetServingStatus(v1::DimkeyService::service_full_name(),
                                                           true);
  return std::unique_ptr<Server>(new Server(std::move(parts)));
}

Server::~Server() {
  parts_->server->GetHealthCheckService()->Shutdown();
  parts_->service->StopFollowers();
  parts_->server->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
}

int Server::port() const { return parts_->port; }

std::shared_ptr<grpc::Channel> Server::InProcessChannel(const grpc::ChannelArguments& arguments) {
  return parts_->server->InProcessChannel(arguments);
}

std::shared_ptr<prometheus::Collectable> Server::metrics() const { return parts_->metrics; }

}  // namespace dimkey
