// Times one call of the C++ client. Any rows that it sends are in memory already.
#include <google/protobuf/util/json_util.h>

#include "bench/bench.h"
#include "client/tables/open_table.h"
#include "core/schema.h"

namespace dimkey {
namespace {

// With `wanted`, only those columns.
Columns ReadColumns(const std::string& path, const std::vector<std::string>& wanted) {
  const auto reader = Must(OpenTable({path}, {}));
  Columns columns;
  std::vector<size_t> indexes;
  for (size_t i = 0; i < reader->names().size(); ++i) {
    if (!wanted.empty() && std::count(wanted.begin(), wanted.end(), reader->names()[i]) == 0)
      continue;
    columns.Add()->set_name(reader->names()[i]);
    indexes.push_back(i);
  }
  std::string scratch;
  for (CsvChunk chunk; Must(reader->Next(chunk));) {
    for (const CsvRow& row : chunk.scan.rows) {
      for (int i = 0; i < columns.size(); ++i)
        AppendText(columns[i], reader->Value(chunk, row, indexes[i], scratch).value_or(""));
    }
  }
  return columns;
}

class Timer {
 public:
  explicit Timer(const Arguments& arguments)
      : client_(arguments.at(0)),
        schema_(Must(client_.GetSchema())),
        request_(arguments.at(2)),
        file_(arguments.at(3)) {}

  void Call(const std::string& method) {
    if (method == "Upsert") {
      auto request = Parsed<v1::UpsertRequest>();
      *request.mutable_batch()->mutable_columns() = ReadColumns(file_, {});
      seconds_ = Seconds([&] { Must(client_.Upsert(request)); });
    } else if (method == "Resolve") {
      auto request = Parsed<v1::ResolveRequest>();
      *request.mutable_columns() = ReadColumns(file_, FactColumns(schema_.facts(0)));
      v1::ResolveResponse response;
      seconds_ = Seconds([&] { response = Must(client_.Resolve(request)); });
      const auto& keys = response.references(0).keys();
      rows_ = keys.size();
      unknown_ = std::count(keys.begin(), keys.end(), kUnknownKey);
    } else if (method == "Lookup") {
      rows_ = Once(&Client::Lookup).result().keys_size();
    } else if (method == "GetHistory") {
      rows_ = RowsIn(Once(&Client::GetHistory).table().columns(0));
    } else if (method == "Export") {
      Stream(&Client::Export, [](const auto& part) { return RowsIn(part.table().columns(0)); });
    } else if (method == "ReportGarbage") {
      Stream(&Client::ReportGarbage, [](const auto& part) { return part.groups_size(); });
    } else if (method == "ReadGarbage") {
      Stream(&Client::ReadGarbage, [](const auto& part) { return part.records_size(); });
    } else if (method == "DismissGarbage") {
      Once(&Client::DismissGarbage);
    } else if (method == "Undo") {
      Once(&Client::Undo);
    } else if (method == "AddAlias") {
      Once(&Client::AddAlias);
    } else if (method == "Verify") {
      Require(Once(&Client::Verify).problems().empty(), "verify found problems");
    } else if (method == "CreateBackup") {
      Once(&Client::CreateBackup);
    } else {
      Require(method == "Erase", "there is no method " + method);
      Once(&Client::Erase);
    }
    absl::PrintF(R"({"seconds": %f, "rows": %d, "unknown": %d})", seconds_, rows_, unknown_);
  }

 private:
  template <typename Request>
  std::decay_t<Request> Parsed() const {
    std::decay_t<Request> request;
    const auto parsed = google::protobuf::util::JsonStringToMessage(request_, &request);
    Require(parsed.ok(), parsed.ToString());
    return request;
  }

  template <typename Request, typename Response>
  Response Once(absl::StatusOr<Response> (Client::*method)(Request)) {
    const auto request = Parsed<Request>();
    Response response;
    seconds_ = Seconds([&] { response = Must((client_.*method)(request)); });
    return response;
  }

  template <typename Request, typename Response, typename Count>
  void Stream(absl::Status (Client::*method)(Request, Client::Receiver<Response>), Count count) {
    const auto request = Parsed<Request>();
    absl::Status status;
    seconds_ = Seconds([&] {
      status = (client_.*method)(request, [&](const Response& part) {
        rows_ += count(part);
        return absl::OkStatus();
      });
    });
    Require(status.ok(), status.ToString());
  }

  Client client_;
  v1::Schema schema_;
  std::string request_;
  std::string file_;
  double seconds_ = 0;
  size_t rows_ = 0;
  size_t unknown_ = 0;
};

}  // namespace

// ADDRESS METHOD REQUEST-AS-JSON FILE-OF-ROWS
void BenchApi(const Arguments& arguments) { Timer(arguments).Call(arguments.at(1)); }

}  // namespace dimkey
