// Arbitrary bytes as the requests of every call, through gRPC, against a real store. No request may
// crash or stall the service, be taken for a fault of the store, or leave a store that fails
// Verify.
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <filesystem>

#include "dimkey/v1/service.grpc.pb.h"
#include "server/server.h"
#include "tests/fuzz/request_mutator.h"
#include "tests/fuzz/require.h"

namespace dimkey {
namespace {

// A store for each input would make the fuzzer a hundred times slower. The price is that a saved
// input may need what those before it did to the store.
constexpr int kInputsPerStore = 300;

// Sends the messages while it reads and drops the replies.
grpc::Status Send(const std::shared_ptr<grpc::Channel>& channel, const FuzzedCall& call) {
  grpc::ClientContext context;
  grpc::CompletionQueue queue;
  const auto stream = grpc::GenericStub(channel).PrepareCall(
      &context, absl::StrCat("/", call.method->service()->full_name(), "/", call.method->name()),
      &queue);
  void* tag = nullptr;
  bool ok = false;
  stream->StartCall(nullptr);
  queue.Next(&tag, &ok);

  const size_t count = call.method->client_streaming() ? call.messages.size() : 1;
  size_t sent = 0;
  const auto write = [&] {
    const grpc::Slice bytes(call.messages[sent++]);
    grpc::WriteOptions options;
    if (sent == count) options.set_last_message();
    stream->Write(grpc::ByteBuffer(&bytes, 1), options, &sent);
  };
  grpc::ByteBuffer reply;
  write();
  stream->Read(&reply, &reply);
  for (int pending = 2; pending > 0 && queue.Next(&tag, &ok);) {
    if (ok && tag == &reply) {
      reply.Clear();
      stream->Read(&reply, &reply);
    } else if (ok && sent < count) {
      write();
    } else {
      --pending;
    }
  }
  grpc::Status status;
  stream->Finish(&status, nullptr);
  queue.Next(&tag, &ok);
  return status;
}

class FilledStore {
 public:
  explicit FilledStore(bool indexed) {
    ServerOptions options;
    options.store.directory = directory_;
    if (!indexed) options.store.cache_bytes = 0;
    auto server = Server::Start(options);
    Require(server.ok(), "the store opens: ", server.status().ToString());
    server_ = *std::move(server);
    channel_ = server_->InProcessChannel({});
    for (const FuzzedCall& call : ValidCalls()) {
      const grpc::Status status = Send(channel_, call);
      Require(status.ok(), "a valid ", call.method->name(), " works: ", status.error_message());
    }
  }

  ~FilledStore() {
    channel_.reset();
    server_.reset();
    std::filesystem::remove_all(directory_);
  }

  void Call(const FuzzedCall& call) {
    const auto request = call.Parse(call.messages[0]);
    // A follower never ends.
    const auto* follow = call.method->input_type()->FindFieldByName("follow");
    if (request && follow && request->GetReflection()->GetBool(*request, follow)) return;

    const grpc::Status status = Send(channel_, call);
    Require(request || !status.ok(), "bytes that do not parse are refused");
    const grpc::StatusCode code = status.error_code();
    Require(code != grpc::INTERNAL && code != grpc::DATA_LOSS && code != grpc::UNKNOWN,
            call.method->name(), " blames the store for a request: ", status.error_message());
  }

  void Verify() {
    const auto stub = v1::DimkeyService::NewStub(channel_);
    grpc::ClientContext status_context;
    v1::GetStatusResponse store;
    Require(stub->GetStatus(&status_context, {}, &store).ok(), "the store gives its status");
    for (const v1::DimensionStatus& dimension : store.dimensions()) {
      grpc::ClientContext context;
      v1::VerifyRequest request;
      request.set_dimension(dimension.name());
      v1::VerifyResponse response;
      const grpc::Status status = stub->Verify(&context, request, &response);
      Require(status.ok() && response.problems().empty(),
              "the store is sound: ", status.error_message(), response.DebugString());
    }
  }

 private:
  const std::filesystem::path directory_ =
      std::filesystem::temp_directory_path() / absl::StrCat("dimkey-fuzz-", getpid());
  std::unique_ptr<Server> server_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace
}  // namespace dimkey

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using dimkey::FilledStore;
  // Never destroyed: gRPC and RocksDB may be gone by the time that static objects are.
  static FilledStore* store = nullptr;
  static int inputs = 0;
  if (size == 0) return 0;
  if (inputs % dimkey::kInputsPerStore == 0) {
    if (store != nullptr) store->Verify();
    delete store;
    store = new FilledStore(/*indexed=*/inputs / dimkey::kInputsPerStore % 2 == 0);
  }
  ++inputs;
  store->Call(dimkey::FuzzedCall::Decode({reinterpret_cast<const char*>(data), size}));
  return 0;
}
