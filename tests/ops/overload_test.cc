// Too many callers, callers that stall, and requests past the limits.
#include <csignal>
#include <deque>
#include <future>

#include "core/limits.h"
#include "tests/ops/support.h"

namespace dimkey {
namespace {

// A stream that has been answered once, and so is in progress.
struct OpenStream {
  explicit OpenStream(Client& client) : stream(client.connection().stub().ResolveStream(&context)) {
    v1::ResolveStreamRequest request;
    request.mutable_request()->set_fact("sales");
    *request.mutable_request()->mutable_columns() = MakeRows({"id", "sku"}, {}).columns();
    v1::ResolveStreamResponse response;
    EXPECT_TRUE(stream->Write(request) && stream->Read(&response));
  }
  grpc::Status Close() {
    stream->WritesDone();
    return stream->Finish();
  }

  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReaderWriter<v1::ResolveStreamRequest, v1::ResolveStreamResponse>>
      stream;
};

std::string LengthDelimited(int field, const std::string& bytes) {
  google::protobuf::UnknownFieldSet fields;
  fields.AddLengthDelimited(field, bytes);
  std::string out;
  fields.SerializeToString(&out);
  return out;
}

std::string Repeated(const std::string& bytes, size_t total) {
  std::string out = bytes;
  while (out.size() < total) out += out;
  out.resize(total / bytes.size() * bytes.size());
  return out;
}

TEST(OverloadConcurrency, CallersAreToldToWaitAndThenGetThrough) {
  const TempDir directory;
  const Daemon daemon(directory / "data", {"--max-calls", "8", "--schema",
                                           WriteFile(directory / "schema", kOpsSchema)});
  Client client(daemon.address(), {.batch_rows = 10});
  std::deque<OpenStream> streams;
  for (int i = 0; i < 8; ++i) streams.emplace_back(client);

  grpc::ClientContext context;
  v1::GetStatusResponse status;
  EXPECT_THAT(client.connection().stub().GetStatus(&context, {}, &status),
              Fails(StatusCode::kResourceExhausted, "overloaded"));
  EXPECT_EQ(context.GetServerTrailingMetadata().count(kPushbackHeader), 1);
  EXPECT_THAT(Client(daemon.address(), {.retry_for = std::chrono::milliseconds(100)}).GetStatus(),
              Fails(StatusCode::kResourceExhausted, "--max-calls"));
  // An upsert may be reading a pipe, and so has room of its own.
  Ok(Client(daemon.address(), {.retry_for = {}}).Upsert(Customers({{"C1", "Oslo"}})));

  Texts keys(200, "C1");
  for (size_t i = 0; i < keys.size(); i += 2) keys[i] = absl::StrCat(i);
  auto lookup =
      std::async(std::launch::async, [&] { return client.Lookup(MakeLookup("customer", keys)); });
  EXPECT_TRUE(Eventually([&] {
    return Metric(daemon.metrics_port(),
                  R"(dimkey_request_failures_total{code="RESOURCE_EXHAUSTED",method="Lookup"})") >
           0;
  }));
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(streams[i].Close().ok());
  EXPECT_EQ(Ok(lookup.get()).result().miss_rows_size(), 100);
  EXPECT_EQ(Ok(client.GetStatus()).garbage().next_offset(), 100);
}

TEST(OverloadConcurrency, RequestsShareTheirMemory) {
  const TempDir directory;
  ServerOptions options;
  options.limits.request_bytes = 100'000;
  LocalServer server(directory / "data", options);
  // Each takes more than half of it, and waits for the disk.
  const Texts keys(4000, "sixteen-byte-key");
  Client client(server.address(), {.batch_rows = keys.size() - 1000});
  std::vector<std::future<absl::Status>> lookups(4);
  for (auto& lookup : lookups) {
    lookup = std::async(std::launch::async,
                        [&] { return client.Lookup(MakeLookup("customer", keys)).status(); });
  }
  for (auto& lookup : lookups) Ok(lookup.get());
  EXPECT_EQ(Ok(client.GetStatus()).garbage().next_offset(), 16'000);
  EXPECT_THAT(server.client().Lookup(MakeLookup("customer", Texts(10'000, keys[0]))),
              IsInvalid("--request-memory"));
}

// Together they are too much for gRPC, which resets some while they arrive.
TEST(Overload, LargeRequestsGetThroughInTurn) {
  const TempDir directory;
  const Daemon daemon(directory / "data", {"--request-memory", "128M", "--schema",
                                           WriteFile(directory / "schema", kOpsSchema)});
  v1::GetHistoryRequest request;
  request.set_dimension("customer");
  request.add_key(std::string(kMaxMessageBytes - 1000, 'k'));
  std::vector<std::future<absl::Status>> calls(4);
  for (auto& call : calls) {
    call = std::async(std::launch::async,
                      [&] { return Client(daemon.address()).GetHistory(request).status(); });
  }
  for (auto& call : calls) EXPECT_THAT(call.get(), IsInvalid("the key has"));
}

TEST(OverloadConcurrency, StalledStreamsAreCancelledAndIdleFollowersAreNot) {
  const TempDir directory;
  ServerOptions options;
  options.limits.calls = 3;
  options.limits.stall_timeout = std::chrono::milliseconds(500);
  LocalServer server(directory / "data", options);
  std::vector<Texts> rows(400);
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = {absl::StrCat(i), std::string(50'000, 'c')};
  ASSERT_TRUE(Eventually([&] { return server.client().Upsert(Customers(rows)).ok(); }));
  Connection::Stub& stub = server.client().connection().stub();

  grpc::ClientContext idle_context;
  v1::ReadGarbageRequest follow;
  follow.set_follow(true);
  const auto idle = stub.ReadGarbage(&idle_context, follow);
  v1::ReadGarbageResponse garbage;
  ASSERT_TRUE(idle->Read(&garbage));

  Client slow_client(server.address());
  grpc::ClientContext slow_context;
  v1::ExportRequest request;
  request.set_dimension("customer");
  request.set_follow(true);
  const auto slow = slow_client.connection().stub().Export(&slow_context, request);
  slow->WaitForInitialMetadata();

  grpc::ClientContext abandoned_context;
  const auto abandoned = stub.UpsertStream(&abandoned_context);
  v1::UpsertStreamRequest step;
  step.mutable_options()->set_dimension("customer");
  abandoned->Write(step);
  *step.mutable_batch() = MakeRows({"id", "city"}, {{"half", "Oslo"}});
  abandoned->Write(step);
  v1::UpsertStreamResponse none;
  EXPECT_FALSE(abandoned->Read(&none));
  EXPECT_THAT(abandoned->Finish(), Fails(StatusCode::kCancelled, ""));

  // An erasure waits for every reader of the old files, so this shows that the export has let go.
  EXPECT_EQ(server.Cli({"erase", "customer", "0"}).status, 0);
  for (v1::ExportResponse response; slow->Read(&response);) ASSERT_FALSE(response.complete());
  EXPECT_THAT(slow->Finish(), Fails(StatusCode::kCancelled, ""));
  EXPECT_EQ(Ok(server.client().Lookup(MakeLookup("customer", {"half"}))).result().keys(0), -1);
  ASSERT_TRUE(idle->Read(&garbage));
  EXPECT_EQ(garbage.records(0).value(), "half");
  idle_context.TryCancel();
}

TEST(Overload, AnIdleStreamIsToldToRetryWhenTheServerStops) {
  const TempDir directory;
  Daemon daemon(directory / "data", {"--schema", WriteFile(directory / "schema", kOpsSchema)});
  Client client(daemon.address());
  OpenStream idle(client);
  EXPECT_EQ(daemon.Wait(SIGTERM), 0);
  EXPECT_THAT(idle.Close(), Fails(StatusCode::kUnavailable, ""));
}

TEST(Overload, ARequestPastALimitIsRefusedBeforeItIsParsed) {
  const TempDir directory;
  const Daemon daemon(directory / "data", {"--request-memory", "128M", "--schema",
                                           WriteFile(directory / "schema", kOpsSchema)});
  const auto channel = PlainChannel(daemon.address());
  const auto call = [&](const char* method, const std::string& bytes) {
    return CallRaw(channel, absl::StrCat("/", kServiceName, "/", method), bytes);
  };
  // Parsed, each of these would take from one to eight gigabytes.
  constexpr size_t kBytes = kMaxMessageBytes - 1000;
  const std::string empty = LengthDelimited(2, "");
  EXPECT_THAT(call("Lookup", LengthDelimited(2, Repeated(empty, kBytes))),
              IsInvalid("too many rows"));
  EXPECT_THAT(call("Resolve", Repeated(empty, kBytes)), IsInvalid("too many columns"));
  const std::string column = LengthDelimited(1, Repeated(empty, 2 * kMaxBatchRows));
  EXPECT_THAT(call("UpsertStream", LengthDelimited(2, Repeated(column, kBytes))),
              IsInvalid("--request-memory"));
  EXPECT_THAT(call("GetStatus", Repeated(LengthDelimited(9, ""), kBytes)),
              IsInvalid("--request-memory"));
  EXPECT_THAT(call("GetStatus", std::string(kMaxMessageBytes + 1, 'x')),
              Fails(StatusCode::kResourceExhausted, ""));

  grpc::ClientContext context;
  context.set_compression_algorithm(GRPC_COMPRESS_GZIP);
  v1::LookupResponse response;
  EXPECT_THAT(v1::DimkeyService::NewStub(channel)->Lookup(
                  &context, MakeLookup("customer", Texts(1000, "key")), &response),
              Fails(StatusCode::kUnimplemented, "gzip"));
  EXPECT_TRUE(call("GetStatus", "").ok());
#ifndef __SANITIZE_ADDRESS__  // It holds on to freed memory.
  EXPECT_LT(daemon.Kilobytes("VmHWM"), 400'000);
#endif
}

}  // namespace
}  // namespace dimkey
