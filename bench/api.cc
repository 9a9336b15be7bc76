// Times one call of the C++ client, on a file's rows that are in memory already.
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

}  // namespace

// ADDRESS upsert|resolve FILE TIME-COLUMN, for the dimension d or the fact f.
void BenchApi(const Arguments& arguments) {
  Client client(arguments.at(0));
  const v1::Schema schema = Must(client.GetSchema());
  if (arguments.at(1) == "upsert") {
    v1::UpsertRequest request;
    request.mutable_options()->set_dimension("d");
    request.mutable_options()->set_time_column(arguments.at(3));
    *request.mutable_batch()->mutable_columns() = ReadColumns(arguments.at(2), {});
    absl::PrintF(R"({"seconds": %f})", Seconds([&] { Must(client.Upsert(request)); }));
    return;
  }
  v1::ResolveRequest request;
  request.set_fact("f");
  *request.mutable_columns() = ReadColumns(arguments.at(2), FactColumns(schema.facts(0)));
  v1::ResolveResponse response;
  const double seconds = Seconds([&] { response = Must(client.Resolve(request)); });
  const auto& keys = response.references(0).keys();
  absl::PrintF(R"({"seconds": %f, "rows": %d, "unknown": %d})", seconds, keys.size(),
               std::count(keys.begin(), keys.end(), kUnknownKey));
}

}  // namespace dimkey
