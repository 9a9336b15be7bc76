#include "server/service.h"

#include "absl/cleanup/cleanup.h"
#include "core/column_use.h"
#include "core/limits.h"
#include "core/schema_yaml.h"
#include "server/log.h"
#include "storage/amend.h"
#include "storage/export.h"
#include "storage/garbage_records.h"
#include "storage/garbage_report.h"
#include "storage/loads.h"
#include "storage/resolve.h"
#include "storage/upsert.h"
#include "storage/verify.h"

namespace dimkey {
namespace {

// A status travels in a header, and gRPC drops a call whose headers pass 8 KiB once escaped.
constexpr size_t kMaxErrorBytes = 2000;
constexpr int kRejectsInMessage = 10'000;

template <typename Writer, typename Message>
absl::Status Send(Writer& writer, const Message& message) {
  return writer.Write(message) ? absl::OkStatus() : absl::CancelledError("the caller has gone");
}

}  // namespace

grpc::Status Service::Handle(const char* method, absl::FunctionRef<absl::Status()> body) {
  const auto start = std::chrono::steady_clock::now();
  const absl::Status status = body();
  metrics_.ObserveCall(method, std::chrono::steady_clock::now() - start, status);
  if (status.ok()) return grpc::Status::OK;
  // The message of a caller's mistake may quote their data, so it goes to them alone.
  const bool ours = absl::IsInternal(status) || absl::IsDataLoss(status) ||
                    absl::IsResourceExhausted(status) || absl::IsUnknown(status);
  Log(log_, ours ? spdlog::level::err : spdlog::level::info, "call_failed",
      {{"method", method},
       {"code", absl::StatusCodeToString(status.code())},
       {"error", ours ? status.message() : ""}});
  return {static_cast<grpc::StatusCode>(status.code()),
          ValidText(status.message().substr(0, kMaxErrorBytes))};
}

absl::Status Service::Repeat(Context& context, bool follow,
                             absl::FunctionRef<absl::Status()> step) {
  if (!follow) return step();
  const absl::Cleanup leave = [&] { --followers_; };
  if (++followers_ > kMaxFollowers) {
    return absl::ResourceExhaustedError(absl::StrCat("the limit is ", kMaxFollowers, " followers"));
  }
  while (!context.IsCancelled()) {
    if (stopping_) return absl::UnavailableError("the server is stopping");
    RETURN_IF_ERROR(step());
  }
  return absl::OkStatus();
}

absl::Status Service::Report(absl::StatusOr<v1::LoadReport> report, v1::LoadReport& out) {
  ASSIGN_OR_RETURN(out, std::move(report));
  if (out.repeated() || out.dry_run()) return absl::OkStatus();
  const v1::Load& load = out.load();
  if (load.kind() == v1::LOAD_KIND_UPSERT || load.kind() == v1::LOAD_KIND_IMPORT) {
    metrics_.CountUpsert(load);
  }
  Log(log_, spdlog::level::info, "load_committed",
      {{"kind", ShortName(load.kind())},
       {"target", load.target()},
       {"load", load.id()},
       {"revision", load.revision()},
       {"rows", load.counts().rows()}});
  return absl::OkStatus();
}

grpc::Status Service::ApplySchema(Context*, const v1::ApplySchemaRequest* request,
                                  v1::ApplySchemaResponse* response) {
  return Handle("ApplySchema", [&] {
    v1::ApplySchemaRequest parsed = *request;
    if (request->has_yaml()) {
      if (request->has_schema()) return Invalid("give either schema or yaml");
      ASSIGN_OR_RETURN(*parsed.mutable_schema(),
                       ParseSchemaYaml(request->yaml(), request->yaml_name()));
    }
    ASSIGN_OR_RETURN(const std::vector<std::string> lines, store_.ApplySchema(parsed));
    response->mutable_changes()->Add(lines.begin(), lines.end());
    if (request->dry_run() || lines.empty()) return absl::OkStatus();
    metrics_.Declare(store_.catalog()->schema());
    Log(log_, spdlog::level::info, "schema_applied", {{"changes", lines.size()}});
    return absl::OkStatus();
  });
}

grpc::Status Service::GetSchema(Context*, const v1::GetSchemaRequest* request,
                                v1::GetSchemaResponse* response) {
  return Handle("GetSchema", [&] {
    *response->mutable_schema() = store_.catalog()->schema();
    return FindColumnUses(*request, *response);
  });
}

grpc::Status Service::Lookup(Context*, const v1::LookupRequest* request,
                             v1::LookupResponse* response) {
  return Handle("Lookup", [&] {
    ASSIGN_OR_RETURN(const bool counts,
                     dimkey::Lookup(*store_.catalog(), store_.garbage(), *request, *response));
    response->set_store_id(store_.id());
    if (counts) metrics_.CountLookups("", response->result());
    return absl::OkStatus();
  });
}

absl::Status Service::ResolveOne(const v1::ResolveRequest& request, v1::ResolveResponse& response) {
  ASSIGN_OR_RETURN(const bool counts,
                   dimkey::Resolve(*store_.catalog(), store_.garbage(), request, response));
  response.set_store_id(store_.id());
  for (const v1::ResolvedKeys& result : response.references()) {
    if (counts) metrics_.CountLookups(request.fact(), result);
  }
  return absl::OkStatus();
}

grpc::Status Service::Resolve(Context*, const v1::ResolveRequest* request,
                              v1::ResolveResponse* response) {
  return Handle("Resolve", [&] { return ResolveOne(*request, *response); });
}

grpc::Status Service::ResolveStream(
    Context*, Stream<v1::ResolveStreamResponse, v1::ResolveStreamRequest>* stream) {
  for (v1::ResolveStreamRequest request; stream->Read(&request);) {
    grpc::Status status = Handle("ResolveStream", [&] {
      v1::ResolveStreamResponse response;
      RETURN_IF_ERROR(ResolveOne(request.request(), *response.mutable_response()));
      return Send(*stream, response);
    });
    if (!status.ok()) return status;
  }
  return grpc::Status::OK;
}

grpc::Status Service::CommitFactLoad(Context*, const v1::CommitFactLoadRequest* request,
                                     v1::CommitFactLoadResponse* response) {
  return Handle("CommitFactLoad", [&] {
    return Report(store_.CommitFactLoad(*request), *response->mutable_report());
  });
}

absl::StatusOr<std::unique_ptr<Upsert>> Service::BeginUpsert(const v1::UpsertOptions& options) {
  ASSIGN_OR_RETURN(Dimension* const dimension, Find(options.dimension()));
  return dimkey::Upsert::Begin(*dimension, options);
}

grpc::Status Service::Upsert(Context*, const v1::UpsertRequest* request,
                             v1::UpsertResponse* response) {
  return Handle("Upsert", [&] {
    ASSIGN_OR_RETURN(const auto upsert, BeginUpsert(request->options()));
    RETURN_IF_ERROR(upsert->Add(request->batch()));
    RETURN_IF_ERROR(Report(upsert->Commit(), *response->mutable_report()));
    response->mutable_rejects()->Add(upsert->rejects().begin(), upsert->rejects().end());
    return absl::OkStatus();
  });
}

grpc::Status Service::UpsertStream(
    Context*, Stream<v1::UpsertStreamResponse, v1::UpsertStreamRequest>* stream) {
  return Handle("UpsertStream", [&] {
    v1::UpsertStreamRequest step;
    if (!stream->Read(&step) || !step.has_options())
      return Invalid("an upsert starts with its options");
    ASSIGN_OR_RETURN(const auto upsert, BeginUpsert(step.options()));
    // Read also returns false for a message that does not parse, so only a commit may commit.
    bool more = stream->Read(&step);
    for (; more && step.has_batch(); more = stream->Read(&step))
      RETURN_IF_ERROR(upsert->Add(step.batch()));
    if (!more || !step.has_commit()) {
      return Invalid("the upsert's stream ended without its commit; nothing was changed");
    }
    if (step.commit().rows() != upsert->rows_sent()) {
      return Invalid("the commit says ", step.commit().rows(), " rows, but ", upsert->rows_sent(),
                     " arrived; nothing was changed");
    }
    v1::LoadReport report;
    const v1::UpsertCommit& commit = step.commit();
    RETURN_IF_ERROR(
        Report(upsert->Commit(commit.has_watermark() ? &commit.watermark() : nullptr), report));
    v1::UpsertStreamResponse response;
    for (const v1::Reject& reject : upsert->rejects()) {
      *response.add_rejects() = reject;
      if (response.rejects_size() < kRejectsInMessage) continue;
      RETURN_IF_ERROR(Send(*stream, response));
      response.Clear();
    }
    response.mutable_report()->Swap(&report);
    return Send(*stream, response);
  });
}

grpc::Status Service::Undo(Context*, const v1::UndoRequest* request, v1::UndoResponse* response) {
  return Handle("Undo", [&] {
    ASSIGN_OR_RETURN(Dimension* const dimension, Find(request->dimension()));
    return Report(dimkey::Undo(*dimension, *request), *response->mutable_report());
  });
}

grpc::Status Service::AddAlias(Context*, const v1::AddAliasRequest* request,
                               v1::AddAliasResponse* response) {
  return Handle("AddAlias", [&] {
    ASSIGN_OR_RETURN(Dimension* const dimension, Find(request->dimension()));
    return Report(dimkey::AddAlias(*dimension, *request), *response->mutable_report());
  });
}

grpc::Status Service::ListLoads(Context*, const v1::ListLoadsRequest* request,
                                v1::ListLoadsResponse* response) {
  return Handle("ListLoads", [&] {
    ASSIGN_OR_RETURN(const LoadHistory history, store_.LoadsOf(request->target()));
    return dimkey::ListLoads(history, request->page_token(), *response);
  });
}

grpc::Status Service::GetLoad(Context*, const v1::GetLoadRequest* request,
                              v1::GetLoadResponse* response) {
  return Handle("GetLoad", [&] {
    ASSIGN_OR_RETURN(const LoadHistory history, store_.LoadsOf(request->target()));
    return dimkey::GetLoad(history, request->load_id(), *response);
  });
}

grpc::Status Service::GetWatermark(Context*, const v1::GetWatermarkRequest* request,
                                   v1::GetWatermarkResponse* response) {
  return Handle("GetWatermark", [&] {
    ASSIGN_OR_RETURN(const LoadHistory history, store_.LoadsOf(request->target()));
    return dimkey::GetWatermark(history, *request, *response->mutable_watermarks());
  });
}

grpc::Status Service::PutMemo(Context*, const v1::PutMemoRequest* request, v1::PutMemoResponse*) {
  return Handle("PutMemo", [&] { return store_.PutMemo(*request); });
}

grpc::Status Service::GetMemo(Context*, const v1::GetMemoRequest* request,
                              v1::GetMemoResponse* response) {
  return Handle("GetMemo", [&] {
    ASSIGN_OR_RETURN(const LoadHistory history, store_.LoadsOf(request->watermark().target()));
    return dimkey::GetMemo(history, *request, *response->mutable_data());
  });
}

grpc::Status Service::ListRestatements(Context*, const v1::ListRestatementsRequest* request,
                                       v1::ListRestatementsResponse* response) {
  return Handle("ListRestatements", [&] {
    ASSIGN_OR_RETURN(const Dimension* const dimension, Find(request->dimension()));
    return dimkey::ListRestatements(dimension->Snapshot(), *request, *response);
  });
}

grpc::Status Service::Export(Context* context, const v1::ExportRequest* request,
                             grpc::ServerWriter<v1::ExportResponse>* writer) {
  return Handle("Export", [&] {
    ASSIGN_OR_RETURN(const Dimension* const dimension, Find(request->dimension()));
    std::optional<uint64_t> sent;
    return Repeat(*context, request->follow(), [&] {
      if (sent) dimension->AwaitRevision(*sent);
      View view = dimension->Snapshot();
      if (sent == view.stored().revision()) return absl::OkStatus();
      const uint64_t since = sent.value_or(request->since_revision());
      sent = view.stored().revision();
      return dimkey::Export(view, request->current(), since, [&](v1::ExportResponse& response) {
        response.set_store_id(store_.id());
        return Send(*writer, response);
      });
    });
  });
}

grpc::Status Service::GetHistory(Context*, const v1::GetHistoryRequest* request,
                                 v1::GetHistoryResponse* response) {
  return Handle("GetHistory", [&] {
    ASSIGN_OR_RETURN(const Dimension* const dimension, Find(request->dimension()));
    View view = dimension->Snapshot();
    return dimkey::GetHistory(view, *request, *response);
  });
}

grpc::Status Service::ReadGarbage(Context* context, const v1::ReadGarbageRequest* request,
                                  grpc::ServerWriter<v1::ReadGarbageResponse>* writer) {
  return Handle("ReadGarbage", [&] {
    if (!request->dimension().empty()) RETURN_IF_ERROR(Find(request->dimension()).status());
    if (!request->fact().empty())
      RETURN_IF_ERROR(store_.catalog()->FindFact(request->fact()).status());
    if (!request->store_id().empty() && request->store_id() != store_.id()) {
      return Refused("the cursor belongs to another store");
    }
    GarbageLog& log = store_.garbage();
    std::optional<uint64_t> cursor;
    if (request->has_cursor()) cursor = request->cursor();
    bool first = true;
    return Repeat(*context, request->follow(), [&] {
      if (!std::exchange(first, false)) {
        log.AwaitRecord(*cursor);
        if (log.Status().next_offset() == cursor) return absl::OkStatus();
      }
      ASSIGN_OR_RETURN(cursor, dimkey::ReadGarbage(log, cursor, *request,
                                                   [&](v1::ReadGarbageResponse& response) {
                                                     response.set_store_id(store_.id());
                                                     return Send(*writer, response);
                                                   }));
      return absl::OkStatus();
    });
  });
}

grpc::Status Service::ReportGarbage(Context*, const v1::ReportGarbageRequest* request,
                                    grpc::ServerWriter<v1::ReportGarbageResponse>* writer) {
  return Handle("ReportGarbage", [&] {
    if (!request->dimension().empty()) RETURN_IF_ERROR(Find(request->dimension()).status());
    return dimkey::ReportGarbage(*store_.catalog(), store_.garbage(), *request,
                                 [&](const auto& response) { return Send(*writer, response); });
  });
}

grpc::Status Service::DismissGarbage(Context*, const v1::DismissGarbageRequest* request,
                                     v1::DismissGarbageResponse* response) {
  return Handle("DismissGarbage", [&] {
    RETURN_IF_ERROR(Find(request->dimension()).status());
    return dimkey::DismissGarbage(store_.garbage(), *request, *response);
  });
}

grpc::Status Service::GetStatus(Context*, const v1::GetStatusRequest*,
                                v1::GetStatusResponse* response) {
  return Handle("GetStatus", [&] {
    *response = store_.Status();
    return store_.ListWatermarks(*response->mutable_watermarks());
  });
}

grpc::Status Service::Verify(Context*, const v1::VerifyRequest* request,
                             v1::VerifyResponse* response) {
  return Handle("Verify", [&] {
    ASSIGN_OR_RETURN(const Dimension* const dimension, Find(request->dimension()));
    View view = dimension->Snapshot();
    ASSIGN_OR_RETURN(*response, dimkey::Verify(view));
    return absl::OkStatus();
  });
}

}  // namespace dimkey
