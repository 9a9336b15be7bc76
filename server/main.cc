// dimkeyd: the service as a daemon.
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <prometheus/exposer.h>
#include <sys/stat.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <fstream>
#include <optional>
#include <regex>

#include "core/program.h"
#include "core/schema_yaml.h"
#include "server/log.h"
#include "server/server.h"

namespace dimkey {
namespace {

struct DaemonFlags {
  ServerOptions server;
  std::string metrics_listen = "127.0.0.1:9411";
  std::string schema;
  bool insecure = false;
};

absl::Status CheckAddress(const std::string& address, bool insecure) {
  std::smatch parts;
  if (!std::regex_match(address, parts, std::regex(R"((.+):(\d{1,5}))")) ||
      std::stoi(parts[2]) > 65535) {
    return Invalid(address, " is not HOST:PORT");
  }
  if (insecure ||
      std::regex_match(parts.str(1), std::regex(R"(localhost|\[::1\]|127(\.\d+){3})"))) {
    return absl::OkStatus();
  }
  return Invalid(address,
                 " is not loopback, and anyone who reaches it could read and change every ",
                 "dimension; give --insecure if the network is what protects it");
}

absl::Status Serve(DaemonFlags& flags) {
  RETURN_IF_ERROR(CheckAddress(flags.server.listen, flags.insecure));
  if (!flags.schema.empty()) {
    std::ifstream file(flags.schema, std::ios::binary);
    const std::string text(std::istreambuf_iterator<char>(file), {});
    ASSIGN_OR_RETURN(flags.server.schema, ParseSchemaYaml(text, flags.schema));
  }
  // Every thread inherits the mask, so that only sigwait gets these.
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  sigaddset(&stop, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  umask(0077);

  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(flags.server));

  std::optional<prometheus::Exposer> exposer;
  try {
    exposer.emplace(flags.metrics_listen);
  } catch (const std::exception&) {
    return Invalid("cannot serve metrics on ", flags.metrics_listen, "; is the port in use?");
  }
  exposer->RegisterCollectable(server->metrics());
  spdlog::logger& log = *flags.server.logger;
  Log(log, spdlog::level::info, "serving",
      {{"version", DIMKEY_VERSION},
       {"data", flags.server.store.directory.string()},
       {"port", static_cast<uint64_t>(server->port())},
       {"metrics_port", static_cast<uint64_t>(exposer->GetListeningPorts()[0])}});
  int received = 0;
  sigwait(&stop, &received);
  Log(log, spdlog::level::info, "stopping", {{"signal", static_cast<uint64_t>(received)}});
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  DaemonFlags flags;
  StoreOptions& store = flags.server.store;
  std::string directory = "dimkey-data";
  flags.server.listen = "127.0.0.1:7411";
  int garbage_days = static_cast<int>(store.garbage.age / kDay);
  std::string level = "info";

  CLI::App app("Serves surrogate keys over gRPC from one data directory.", "dimkeyd");
  app.footer("Example:\n  dimkeyd --data /var/lib/dimkey --schema schema.yaml --cache-memory 8G");
  app.set_version_flag("--version", DIMKEY_VERSION);
  app.add_option("--data", directory, "The data directory")
      ->type_name("DIR")
      ->capture_default_str();
  app.add_option("--listen", flags.server.listen, "For gRPC")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--metrics-listen", flags.metrics_listen, "For Prometheus, at /metrics")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--schema", flags.schema, "A schema to apply at start")->check(CLI::ExistingFile);
  const auto size = CLI::AsSizeValue(/*kb_is_1000=*/false).description("");
  app.add_option("--cache-memory", store.cache_bytes, "Memory for key indexes (default 2G)")
      ->type_name("SIZE")
      ->transform(size);
  app.add_option("--garbage-size", store.garbage.bytes, "The most garbage to keep (default 1G)")
      ->type_name("SIZE")
      ->transform(size);
  app.add_option("--garbage-days", garbage_days, "The longest to keep garbage")
      ->check(CLI::Range(1, 36500))
      ->capture_default_str();
  app.add_option("--log-level", level, "Logs are JSON lines on standard error")
      ->check(CLI::IsMember({"info", "error"}))
      ->capture_default_str();
  app.add_flag("--insecure", flags.insecure,
               "Allow --listen beyond loopback, with no authentication");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  store.directory = directory;
  store.garbage.age = garbage_days * kDay;
  flags.server.logger = MakeLogger(spdlog::level::from_str(level));

  const absl::Status status = Serve(flags);
  if (status.ok()) {
    Log(*flags.server.logger, spdlog::level::info, "stopped", {});
    return 0;
  }
  Log(*flags.server.logger, spdlog::level::err, "start_failed", {{"error", status.message()}});
  return 1;
}

}  // namespace
}  // namespace dimkey

int main(int argc, char** argv) {
  dimkey::SetUpProgram();
  return dimkey::Main(argc, argv);
}
