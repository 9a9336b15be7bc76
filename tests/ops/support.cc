#include "tests/ops/support.h"

#include <grpcpp/generic/generic_stub.h>
#include <netinet/in.h>
#include <unistd.h>

#include <future>
#include <thread>

#include "core/schema_yaml.h"

namespace dimkey {

const char kOpsSchema[] = R"(
dimensions:
  - name: customer
    key: [{name: id}]
    attributes: [{name: city}]
  - name: product
    key: [{name: sku}]
    on_unknown: infer
  - name: day
    calendar: {from: 2024-01-01, to: 2024-01-02}
facts:
  - name: sales
    id: [order]
    references:
      - {column: customer_key, dimension: customer, from: [id]}
      - {column: product_key, dimension: product, from: [sku]}
)";

std::shared_ptr<grpc::Channel> PlainChannel(const std::string& address) {
  return Ok(Connection::MakeChannel(address, {}));
}

absl::StatusOr<std::string> CallRaw(const std::shared_ptr<grpc::Channel>& channel,
                                    const std::string& method, const std::string& bytes,
                                    const std::string& authorization) {
  grpc::GenericStub stub(channel);
  const grpc::Slice slice(bytes);
  const grpc::ByteBuffer request(&slice, 1);
  grpc::ByteBuffer response;
  grpc::ClientContext context;
  if (!authorization.empty()) context.AddMetadata("authorization", authorization);
  grpc::CompletionQueue queue;
  grpc::Status status;
  const auto call = stub.PrepareUnaryCall(&context, method, request, &queue);
  call->StartCall();
  call->Finish(&response, &status, &status);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  if (!status.ok()) {
    return absl::Status(static_cast<StatusCode>(status.error_code()), status.error_message());
  }
  grpc::Slice reply;
  return response.DumpToSingleSlice(&reply).ok() ? std::string(reply.begin(), reply.end()) : "";
}

std::string Scrape(int port) {
  const int connection = socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
  std::string text;
  if (connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
    dprintf(connection, "GET /metrics HTTP/1.0\r\n\r\n");
    char buffer[4096];
    for (ssize_t got = 0; (got = read(connection, buffer, sizeof buffer)) > 0;)
      text.append(buffer, got);
  }
  close(connection);
  return text;
}

std::optional<double> Metric(int port, const std::string& series) {
  const std::string text = Scrape(port);
  const size_t at = text.find('\n' + series + ' ');
  if (at == std::string::npos) return std::nullopt;
  return std::stod(text.substr(at + series.size() + 2));
}

bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

Texts FilesWith(const std::string& directory, const std::string& bytes) {
  Texts files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(directory)) {
    if (entry.is_regular_file() && ReadFile(entry.path()).find(bytes) != std::string::npos) {
      files.push_back(entry.path());
    }
  }
  return files;
}

int Setting(const char* variable, int otherwise) {
  const char* given = std::getenv(variable);
  return given == nullptr ? otherwise : std::stoi(given);
}

CliResult Succeeds(const Texts& arguments, const std::string& input) {
  CliResult result = RunCommand(arguments, input);
  if (result.status != 0) throw std::runtime_error(arguments[0] + ": " + result.err + result.out);
  return result;
}

LocalServer::LocalServer(const std::string& data, ServerOptions options) {
  options.store.directory = data;
  options.listen = "127.0.0.1:0";
  options.schema = Ok(ParseSchemaYaml(kOpsSchema, "schema"));
  server_ = Ok(Server::Start(options));
  address_ = absl::StrCat("127.0.0.1:", server_->port());
  client_.emplace(address_);
}

CliResult LocalServer::Cli(Texts arguments, const std::string& input) const {
  arguments.insert(arguments.end(), {"--server", address_});
  return RunCommand(arguments, input);
}

v1::UpsertRequest Customers(const std::vector<Texts>& rows) {
  v1::UpsertRequest request;
  request.mutable_options()->set_dimension("customer");
  *request.mutable_batch() = MakeRows({"id", "city"}, rows);
  return request;
}

}  // namespace dimkey
