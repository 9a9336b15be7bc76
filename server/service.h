// The gRPC handlers. proto/dimkey/v1/service.proto is their contract.
#pragma once

#include <grpcpp/impl/service_type.h>
#include <spdlog/logger.h>

#include <deque>

#include "server/gate.h"
#include "server/metrics.h"
#include "storage/backups.h"
#include "storage/store.h"

namespace dimkey {

class Upsert;

// Every method is registered as a stream of bytes in both directions, which on the wire any call
// is. A generated service would read and parse a request before anyone had looked at its
// credentials.
class Service final : public grpc::Service {
 public:
  Service(Store& store, Backups& backups, Gate& gate, Metrics& metrics, spdlog::logger& log);

 private:
  using Handler = std::function<absl::Status(Call&)>;
  enum Kind : uint8_t {
    kPlain,
    kCostly,      // As for Call::Enter.
    kTimesItself  // The handler observes each of its requests.
  };

  void Route(const char* method, Handler handler, Kind kind = kPlain);
  template <typename Request, typename Response>
  void Route(const char* method, absl::Status (Service::*unary)(Call&, Request&, Response&));
  template <typename Request>
  void Route(const char* method, absl::Status (Service::*streaming)(Call&, Request&));
  // Logs a failure, and converts a status.
  grpc::Status Finish(const char* method, Call& call, const absl::Status& status);

  // In service.cc.
  absl::Status Lookup(Call& call, v1::LookupRequest& request, v1::LookupResponse& response);
  absl::Status Resolve(Call& call, v1::ResolveRequest& request, v1::ResolveResponse& response);
  absl::Status ResolveStream(Call& call);
  absl::Status CommitFactLoad(Call& call, v1::CommitFactLoadRequest& request,
                              v1::CommitFactLoadResponse& response);
  absl::Status Upsert(Call& call, v1::UpsertRequest& request, v1::UpsertResponse& response);
  absl::Status UpsertStream(Call& call);
  absl::Status Undo(Call& call, v1::UndoRequest& request, v1::UndoResponse& response);
  absl::Status AddAlias(Call& call, v1::AddAliasRequest& request, v1::AddAliasResponse& response);
  absl::Status PutMemo(Call& call, v1::PutMemoRequest& request, v1::PutMemoResponse& response);
  absl::Status DismissGarbage(Call& call, v1::DismissGarbageRequest& request,
                              v1::DismissGarbageResponse& response);
  absl::Status ApplySchema(Call& call, v1::ApplySchemaRequest& request,
                           v1::ApplySchemaResponse& response);
  absl::Status CreateBackup(Call& call, v1::CreateBackupRequest& request,
                            v1::CreateBackupResponse& response);
  absl::Status ResumeKeys(Call& call, v1::ResumeKeysRequest& request,
                          v1::ResumeKeysResponse& response);
  absl::Status Erase(Call& call, v1::EraseRequest& request, v1::EraseResponse& response);

  // Those that only read, in service_reads.cc.
  absl::Status GetSchema(Call& call, v1::GetSchemaRequest& request,
                         v1::GetSchemaResponse& response);
  absl::Status ListLoads(Call& call, v1::ListLoadsRequest& request,
                         v1::ListLoadsResponse& response);
  absl::Status GetLoad(Call& call, v1::GetLoadRequest& request, v1::GetLoadResponse& response);
  absl::Status GetWatermark(Call& call, v1::GetWatermarkRequest& request,
                            v1::GetWatermarkResponse& response);
  absl::Status GetMemo(Call& call, v1::GetMemoRequest& request, v1::GetMemoResponse& response);
  absl::Status ListRestatements(Call& call, v1::ListRestatementsRequest& request,
                                v1::ListRestatementsResponse& response);
  absl::Status Export(Call& call, v1::ExportRequest& request);
  absl::Status GetHistory(Call& call, v1::GetHistoryRequest& request,
                          v1::GetHistoryResponse& response);
  absl::Status ReadGarbage(Call& call, v1::ReadGarbageRequest& request);
  absl::Status ReportGarbage(Call& call, v1::ReportGarbageRequest& request);
  absl::Status GetStatus(Call& call, v1::GetStatusRequest& request,
                         v1::GetStatusResponse& response);
  absl::Status Verify(Call& call, v1::VerifyRequest& request, v1::VerifyResponse& response);

  absl::StatusOr<std::unique_ptr<dimkey::Upsert>> BeginUpsert(Call& call,
                                                              v1::UpsertOptions& options);
  // For a stream that follows: fails if this replica can no longer keep up.
  absl::Status CheckKeepingUp() const {
    return store_.replica() != nullptr ? store_.replica()->Status().health : absl::OkStatus();
  }
  // Logs a new commit and hands its report on.
  absl::Status Report(absl::StatusOr<v1::LoadReport> report, v1::LoadReport& out);
  absl::StatusOr<Dimension*> Find(const std::string& dimension) const {
    return store_.catalog()->FindDimension(dimension);
  }

  Store& store_;
  Backups& backups_;
  Gate& gate_;
  Metrics& metrics_;
  spdlog::logger& log_;
  std::deque<std::string> paths_;  // gRPC keeps only pointers.
};

}  // namespace dimkey
