#include <algorithm>
#include <cstdio>

#include "client/tables/load.h"
#include "client/tables/rejects.h"
#include "core/schema.h"

namespace dimkey {
namespace {

// The columns by which the header is known.
std::vector<std::vector<std::string>> WantedColumns(const v1::Dimension& dimension,
                                                    const v1::UpsertOptions& options) {
  std::vector<std::vector<std::string>> wanted;
  const auto add = [&](const auto& column) {
    wanted.emplace_back(column.aliases().begin(), column.aliases().end()).push_back(column.name());
  };
  for (const v1::KeyPart& part : dimension.key()) add(part);
  for (const v1::Attribute& attribute : dimension.attributes()) {
    if (attribute.previous_of().empty() && attribute.current_of().empty()) add(attribute);
  }
  for (const std::string& name :
       {options.time_column(), options.sequence_column(), options.op_column()}) {
    if (!name.empty()) wanted.push_back({name});
  }
  return wanted;
}

// Rows as the file had them, in an unnamed file. The server says which it rejects only at the
// commit, and a pipe cannot be read again.
class RawRows {
 public:
  absl::Status Keep(const CsvChunk& chunk) {
    if (!file_) file_.reset(std::tmpfile());
    std::string bytes;
    for (const CsvRow& row : chunk.scan.rows) {
      absl::StrAppend(&bytes, BytesOf(Header{row.line, chunk.Raw(row).size()}), chunk.Raw(row));
    }
    if (file_ && std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size() &&
        std::fflush(file_.get()) == 0) {
      return absl::OkStatus();
    }
    return absl::ErrnoToStatus(errno, "cannot keep rows for --rejects in a temporary file");
  }

  absl::Status Write(const v1::UpsertResponse& response, char delimiter, OutputFile& out) {
    if (file_) std::rewind(file_.get());
    Header header{};
    std::string raw;
    std::string text;
    for (const v1::Reject& reject : response.rejects()) {
      while (header.line != reject.row()) {
        bool read = std::fread(&header, sizeof header, 1, file_.get()) == 1;
        raw.resize(header.size);
        read = read && std::fread(raw.data(), 1, raw.size(), file_.get()) == raw.size();
        if (!read) return absl::InternalError("cannot read a rejected row back");
      }
      AppendReject(reject.row(), reject.cause(), raw, delimiter, text);
      if (text.size() >= 65536) RETURN_IF_ERROR(out.Write(std::exchange(text, {})));
    }
    return out.Write(text);
  }

 private:
  struct Header {
    uint64_t line;
    uint64_t size;
  };
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  std::unique_ptr<std::FILE, Close> file_;
};

// In a ragged row, fields may have shifted. Only a key that leads the row can be trusted.
bool KeyLeads(const v1::Dimension& dimension, const CsvReader& reader) {
  const ColumnNames names(reader.names());
  return std::all_of(dimension.key().begin(), dimension.key().end(), [&](const v1::KeyPart& part) {
    return names.Find(part.name(), part.aliases()).value_or(INT_MAX) < dimension.key_size();
  });
}

v1::Batch MakeBatch(const CsvReader& reader, const CsvChunk& chunk, uint32_t trusted_fields) {
  v1::Batch batch;
  std::vector<CsvRow> rows = chunk.scan.rows;
  for (uint32_t i = 0; i < rows.size(); ++i) {
    batch.mutable_rows()->add_each(rows[i].line);
    if (!reader.IsRagged(rows[i])) continue;
    v1::Fault& fault = *batch.add_faults();
    fault.set_index(i);
    fault.set_cause(reader.DescribeRagged(rows[i]));
    rows[i].fields = std::min(rows[i].fields, trusted_fields);
  }
  for (size_t i = 0; i < reader.names().size(); ++i) {
    reader.ReadColumn(chunk, rows, i, *batch.add_columns());
  }
  return batch;
}

}  // namespace

absl::StatusOr<v1::LoadReport> UpsertFile(Client& client, v1::UpsertOptions options,
                                          const FileLoad& file) {
  RETURN_IF_ERROR(CheckDistinctFiles({file.source.path, file.rejects}));
  ASSIGN_OR_RETURN(const v1::Schema schema, client.GetSchema());
  ASSIGN_OR_RETURN(const v1::Dimension* const dimension,
                   RequireNamed(schema.dimensions(), "dimension", options.dimension()));
  TableSource source = file.source;
  source.read = MergeReadOptions(source.read, dimension->read());
  const auto wanted = WantedColumns(*dimension, options);
  ASSIGN_OR_RETURN(std::unique_ptr<CsvReader> reader, CsvReader::Open(source, wanted));
  options.mutable_load()->set_source(reader->source().name());
  *options.mutable_time_format() = WithDefaults({}, source.read);
  std::unique_ptr<OutputFile> rejects;
  if (!file.rejects.empty()) {
    ASSIGN_OR_RETURN(rejects, OutputFile::Create(file.rejects, file.standard_output));
    RETURN_IF_ERROR(rejects->Write(RejectsHeader(*reader)));
    options.set_max_rejects_percent(file.max_rejects_percent);
  }

  RawRows raw_rows;
  bool started = false;
  const auto send_all = [&](absl::FunctionRef<absl::Status(v1::Batch)> send) {
    if (std::exchange(started, true)) {
      if (!reader->source().is_repeatable()) {
        return absl::UnavailableError(
            "the server went away, and a pipe cannot be read again; "
            "repeat the load with the same --load-id");
      }
      ASSIGN_OR_RETURN(reader, CsvReader::Open(source, wanted));
      raw_rows = RawRows();
    }
    const uint32_t trusted_fields = KeyLeads(*dimension, *reader) ? dimension->key_size() : 0;
    CsvChunk chunk;
    // The columns go first and alone, so that they are checked even if no row follows.
    RETURN_IF_ERROR(send(MakeBatch(*reader, chunk, 0)));
    for (uint64_t rows = 0;;) {
      ASSIGN_OR_RETURN(const bool more, reader->Next(chunk));
      if (!more) return absl::OkStatus();
      if (rejects) RETURN_IF_ERROR(raw_rows.Keep(chunk));
      RETURN_IF_ERROR(send(MakeBatch(*reader, chunk, trusted_fields)));
      file.progress(rows += chunk.scan.rows.size(), reader->source().progress());
    }
  };
  ASSIGN_OR_RETURN(v1::UpsertResponse response, client.Upsert(options, send_all));
  if (rejects) {
    absl::Status written = raw_rows.Write(response, reader->delimiter(), *rejects);
    if (written.ok()) written = rejects->Commit();
    RETURN_IF_ERROR(Within(absl::StrCat("the load is committed, but its rejects are not written; "
                                        "repeat it with --load-id ",
                                        response.report().load().id()),
                           written));
  }
  NoteSkipped(*reader, *response.mutable_report());
  return std::move(*response.mutable_report());
}

}  // namespace dimkey
