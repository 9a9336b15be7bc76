// The gRPC handlers. proto/dimkey/v1/service.proto is their contract.
#pragma once

#include <spdlog/logger.h>

#include <atomic>

#include "absl/functional/function_ref.h"
#include "dimkey/v1/service.grpc.pb.h"
#include "server/metrics.h"
#include "storage/store.h"

namespace dimkey {

class Upsert;

class Service final : public v1::DimkeyService::Service {
 public:
  Service(Store& store, Metrics& metrics, spdlog::logger& log)
      : store_(store), metrics_(metrics), log_(log) {}

  // Ends the streams that follow something, which would otherwise hold up a shutdown for ever.
  void StopFollowers() { stopping_ = true; }

  using Context = grpc::ServerContext;
  template <typename Response, typename Request>
  using Stream = grpc::ServerReaderWriter<Response, Request>;

  grpc::Status ApplySchema(Context*, const v1::ApplySchemaRequest* request,
                           v1::ApplySchemaResponse* response) override;
  grpc::Status GetSchema(Context*, const v1::GetSchemaRequest*,
                         v1::GetSchemaResponse* response) override;
  grpc::Status Lookup(Context*, const v1::LookupRequest* request,
                      v1::LookupResponse* response) override;
  grpc::Status Resolve(Context*, const v1::ResolveRequest* request,
                       v1::ResolveResponse* response) override;
  grpc::Status ResolveStream(
      Context*, Stream<v1::ResolveStreamResponse, v1::ResolveStreamRequest>* stream) override;
  grpc::Status CommitFactLoad(Context*, const v1::CommitFactLoadRequest* request,
                              v1::CommitFactLoadResponse* response) override;
  grpc::Status Upsert(Context*, const v1::UpsertRequest* request,
                      v1::UpsertResponse* response) override;
  grpc::Status UpsertStream(
      Context*, Stream<v1::UpsertStreamResponse, v1::UpsertStreamRequest>* stream) override;
  grpc::Status Undo(Context*, const v1::UndoRequest* request, v1::UndoResponse* response) override;
  grpc::Status AddAlias(Context*, const v1::AddAliasRequest* request,
                        v1::AddAliasResponse* response) override;
  grpc::Status ListLoads(Context*, const v1::ListLoadsRequest* request,
                         v1::ListLoadsResponse* response) override;
  grpc::Status GetLoad(Context*, const v1::GetLoadRequest* request,
                       v1::GetLoadResponse* response) override;
  grpc::Status GetWatermark(Context*, const v1::GetWatermarkRequest* request,
                            v1::GetWatermarkResponse* response) override;
  grpc::Status PutMemo(Context*, const v1::PutMemoRequest* request, v1::PutMemoResponse*) override;
  grpc::Status GetMemo(Context*, const v1::GetMemoRequest* request,
                       v1::GetMemoResponse* response) override;
  grpc::Status ListRestatements(Context*, const v1::ListRestatementsRequest* request,
                                v1::ListRestatementsResponse* response) override;
  grpc::Status Export(Context* context, const v1::ExportRequest* request,
                      grpc::ServerWriter<v1::ExportResponse>* writer) override;
  grpc::Status GetHistory(Context*, const v1::GetHistoryRequest* request,
                          v1::GetHistoryResponse* response) override;
  grpc::Status ReadGarbage(Context* context, const v1::ReadGarbageRequest* request,
                           grpc::ServerWriter<v1::ReadGarbageResponse>* writer) override;
  grpc::Status ReportGarbage(Context*, const v1::ReportGarbageRequest* request,
                             grpc::ServerWriter<v1::ReportGarbageResponse>* writer) override;
  grpc::Status DismissGarbage(Context*, const v1::DismissGarbageRequest* request,
                              v1::DismissGarbageResponse* response) override;
  grpc::Status GetStatus(Context*, const v1::GetStatusRequest*,
                         v1::GetStatusResponse* response) override;
  grpc::Status Verify(Context*, const v1::VerifyRequest* request,
                      v1::VerifyResponse* response) override;

 private:
  // Times, counts and logs a call, and converts its status.
  grpc::Status Handle(const char* method, absl::FunctionRef<absl::Status()> body);
  // Runs `step` once or, to follow, until the call or the server ends.
  absl::Status Repeat(Context& context, bool follow, absl::FunctionRef<absl::Status()> step);

  absl::Status ResolveOne(const v1::ResolveRequest& request, v1::ResolveResponse& response);
  absl::StatusOr<std::unique_ptr<dimkey::Upsert>> BeginUpsert(const v1::UpsertOptions& options);
  // Logs a new commit and hands its report on.
  absl::Status Report(absl::StatusOr<v1::LoadReport> report, v1::LoadReport& out);
  absl::StatusOr<Dimension*> Find(const std::string& dimension) const {
    return store_.catalog()->FindDimension(dimension);
  }

  Store& store_;
  Metrics& metrics_;
  spdlog::logger& log_;
  std::atomic<bool> stopping_{false};
  std::atomic<size_t> followers_{0};
};

}  // namespace dimkey
