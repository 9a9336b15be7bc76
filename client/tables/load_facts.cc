#include <algorithm>
#include <charconv>
#include <deque>

#include "client/pipeline.h"
#include "client/tables/load.h"
#include "client/tables/rejects.h"
#include "core/guards.h"
#include "core/hash.h"
#include "core/load_id.h"
#include "core/schema.h"

namespace dimkey {
namespace {

// A delimiter and a 64-bit number.
constexpr size_t kKeyTextBytes = 21;

class FactLoader {
 public:
  FactLoader(Client& client, const FactLoad& load, const v1::Fact& fact, CsvReader& reader)
      : client_(client),
        load_(load),
        fact_(fact),
        reader_(reader),
        pipeline_(client.connection()) {}

  absl::StatusOr<v1::LoadReport> Run(const v1::ReadOptions& read) {
    commit_.set_fact(fact_.name());
    *commit_.mutable_load() = load_.load;
    commit_.mutable_load()->set_source(reader_.source().name());
    if (load_.load.id().empty()) commit_.mutable_load()->set_id(NewLoadId());
    for (const v1::Reference& reference : fact_.references()) {
      v1::ReferenceCount& count = *commit_.add_references();
      count.set_column(reference.column());
      count.set_dimension(reference.dimension());
    }
    format_ = WithDefaults({}, read);
    digest_.Add(read.SerializeAsString());
    digest_.Add(absl::StrJoin(reader_.names(), "\n"));
    RETURN_IF_ERROR(Within(reader_.source().name(), BindColumns()));
    RETURN_IF_ERROR(OpenOutputs());

    for (bool more = true; more || !pipeline_.empty();) {
      if (more && (pipeline_.empty() || !pipeline_.full())) {
        ASSIGN_OR_RETURN(more, SendNext());
      } else {
        RETURN_IF_ERROR(WriteNext());
      }
    }
    return Finish();
  }

 private:
  absl::Status BindColumns() {
    const ColumnNames names(reader_.names());
    for (const std::string& name : FactColumns(fact_)) {
      ASSIGN_OR_RETURN(sent_.emplace_back(), names.Require(name));
    }
    kept_.assign(reader_.names().size(), true);
    if (fact_.source_columns() == v1::SOURCE_COLUMNS_DROP) {
      for (const int column : sent_) kept_[column] = false;
      std::vector<std::string> needed(fact_.id().begin(), fact_.id().end());
      if (!fact_.event_time().empty()) needed.push_back(fact_.event_time());
      for (const std::string& name : needed) kept_[*names.Find(name)] = true;
    }
    keeps_all_ = std::find(kept_.begin(), kept_.end(), false) == kept_.end();
    for (const v1::Reference& reference : fact_.references()) {
      if (names.Find(reference.column()).value_or(0) >= 0) {
        return Invalid("it has a column ", reference.column(),
                       " already, which the load would add");
      }
    }
    return absl::OkStatus();
  }

  absl::Status OpenOutputs() {
    std::vector<std::string> out;
    std::vector<std::string> unknown = reader_.raw_names();
    for (size_t i = 0; i < kept_.size(); ++i) {
      if (kept_[i]) out.push_back(unknown[i]);
    }
    for (const v1::Reference& reference : fact_.references()) {
      AppendCsvField(reference.column(), reader_.delimiter(), out.emplace_back());
      unknown.push_back(out.back());
    }
    for (const v1::Reference& reference : fact_.references()) {
      AppendCsvField(reference.column() + "_reason", reader_.delimiter(), unknown.emplace_back());
    }
    const std::string delimiter(1, reader_.delimiter());
    RETURN_IF_ERROR(Open(load_.out, absl::StrJoin(out, delimiter) + "\n", out_));
    RETURN_IF_ERROR(Open(load_.unknown_out, absl::StrJoin(unknown, delimiter) + "\n", unknown_));
    return Open(load_.rejects, RejectsHeader(reader_), rejects_);
  }

  absl::Status Open(const std::string& path, const std::string& header,
                    std::unique_ptr<OutputFile>& file) const {
    if (path.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(file, OutputFile::Create(path, load_.standard_output));
    return file->Write(header);
  }

  // Returns false at the end of the input.
  absl::StatusOr<bool> SendNext() {
    CsvChunk chunk = std::move(spare_);
    ASSIGN_OR_RETURN(const bool more, reader_.Next(chunk));
    if (!more) return false;
    digest_.Add(chunk.text);
    v1::LoadCounts& counts = *commit_.mutable_counts();
    counts.set_rows(counts.rows() + chunk.scan.rows.size());
    RETURN_IF_ERROR(DropRagged(chunk));

    const std::vector<CsvRow>& rows = chunk.scan.rows;
    v1::ResolveRequest request;
    request.set_fact(fact_.name());
    *request.mutable_time_format() = format_;
    v1::BatchInfo& batch = *request.mutable_batch();
    *batch.mutable_load() = commit_.load();
    batch.set_number(batches_++);
    if (!rows.empty() && rows.back().line - rows[0].line == rows.size() - 1) {
      batch.mutable_rows()->set_first(rows[0].line);
    } else {
      for (const CsvRow& row : rows) batch.mutable_rows()->add_each(row.line);
    }
    for (const int column : sent_) reader_.ReadColumn(chunk, rows, column, *request.add_columns());
    pipeline_.Send(std::move(request));
    waiting_.push_back(std::move(chunk));
    load_.progress(counts.rows(), reader_.source().progress());
    return true;
  }

  absl::Status DropRagged(CsvChunk& chunk) {
    std::string text;
    for (const CsvRow& row : chunk.scan.rows) {
      if (!reader_.IsRagged(row)) continue;
      const std::string cause = reader_.DescribeRagged(row);
      if (!rejects_) return Invalid(DescribeRow(reader_.source().name(), row.line), ": ", cause);
      AppendReject(row.line, cause, chunk.Raw(row), reader_.delimiter(), text);
      commit_.mutable_counts()->set_rejected(commit_.counts().rejected() + 1);
    }
    if (text.empty()) return absl::OkStatus();
    std::erase_if(chunk.scan.rows, [&](const CsvRow& row) { return reader_.IsRagged(row); });
    return rejects_->Write(text);
  }

  absl::Status WriteNext() {
    ASSIGN_OR_RETURN(const v1::ResolveResponse response, pipeline_.Receive());
    spare_ = std::move(waiting_.front());
    waiting_.pop_front();
    const auto as_declared = [](const v1::ResolvedKeys& got, const v1::Reference& declared) {
      return got.column() == declared.column() && got.dimension() == declared.dimension();
    };
    if (!std::equal(response.references().begin(), response.references().end(),
                    fact_.references().begin(), fact_.references().end(), as_declared)) {
      return absl::AbortedError("the fact's references changed during the load; run it again");
    }
    RETURN_IF_ERROR(WriteFacts(spare_, response));
    return CopyMisses(spare_, response);
  }

  absl::Status WriteFacts(const CsvChunk& chunk, const v1::ResolveResponse& response) {
    const std::vector<CsvRow>& rows = chunk.scan.rows;
    std::vector<const SurrogateKey*> keys;
    for (const v1::ResolvedKeys& reference : response.references())
      keys.push_back(reference.keys().data());
    buffer_.resize(std::max(buffer_.size(),
                            chunk.text.size() + rows.size() * (keys.size() * kKeyTextBytes + 1)));
    char* at = buffer_.data();
    const char delimiter = reader_.delimiter();
    const auto copy = [&](string_view bytes) {
      std::memcpy(at, bytes.data(), bytes.size());
      at += bytes.size();
      *at++ = delimiter;
    };
    for (size_t i = 0; i < rows.size(); ++i) {
      if (keeps_all_) copy(chunk.Raw(rows[i]));
      for (size_t f = 0; !keeps_all_ && f < kept_.size(); ++f) {
        const CsvField field = chunk.scan.FieldsOf(rows[i])[f];
        if (kept_[f]) copy({chunk.text.data() + field.begin, field.end - field.begin});
      }
      for (const SurrogateKey* column : keys) {
        at = std::to_chars(at, at + kKeyTextBytes - 1, column[i]).ptr;
        *at++ = delimiter;
      }
      at[-1] = '\n';
    }
    return out_->Write({buffer_.data(), static_cast<size_t>(at - buffer_.data())});
  }

  absl::Status CopyMisses(const CsvChunk& chunk, const v1::ResolveResponse& response) {
    std::vector<uint32_t> missed;
    for (int i = 0; i < response.references_size(); ++i) {
      const v1::ResolvedKeys& reference = response.references(i);
      const size_t before = missed.size();
      for (const uint32_t row : reference.miss_rows()) {
        if (reference.keys(static_cast<int>(row)) == kUnknownKey) missed.push_back(row);
      }
      v1::ReferenceCount& count = *commit_.mutable_references(i);
      if (reference.made_members()) count.set_made_members(true);
      count.set_misses(count.misses() + (missed.size() - before));
      count.set_inferred(count.inferred() + reference.miss_rows_size() - (missed.size() - before));
    }
    if (!unknown_) return absl::OkStatus();
    std::sort(missed.begin(), missed.end());
    missed.erase(std::unique(missed.begin(), missed.end()), missed.end());
    std::string text;
    for (const uint32_t row : missed) {
      Append(text, chunk.Raw(chunk.scan.rows[row]));
      for (const v1::ResolvedKeys& reference : response.references()) {
        absl::StrAppend(&(text += reader_.delimiter()), reference.keys(static_cast<int>(row)));
      }
      for (const v1::ResolvedKeys& reference : response.references()) {
        text += reader_.delimiter();
        const auto& rows = reference.miss_rows();
        const auto found = std::lower_bound(rows.begin(), rows.end(), row);
        if (found == rows.end() || *found != row) continue;
        AppendCsvField(ShortName(reference.miss_reasons(static_cast<int>(found - rows.begin()))),
                       reader_.delimiter(), text);
      }
      text += '\n';
    }
    return unknown_->Write(text);
  }

  absl::StatusOr<v1::LoadReport> Finish() {
    const v1::LoadCounts& counts = commit_.counts();
    RETURN_IF_ERROR(
        Within(reader_.source().name(),
               CheckRejectShare(counts.rejected(), counts.rows(), load_.max_rejects_percent)));
    const uint64_t facts = counts.rows() - counts.rejected();
    for (const v1::ReferenceCount& reference : commit_.references()) {
      if (!Exceeds(reference.misses(), facts, load_.max_unknown_percent)) continue;
      return Refused(reference.column(), " is -1 in ", DescribeShare(reference.misses(), facts),
                     " facts, past --max-unknown ", load_.max_unknown_percent,
                     "; dimkey garbage shows the values");
    }
    // The load id is checked before any file appears, and the facts appear last.
    const auto files = {rejects_.get(), unknown_.get(), out_.get()};
    for (OutputFile* file : files) {
      if (file != nullptr) RETURN_IF_ERROR(file->Sync());
    }
    commit_.set_input_digest(digest_.bytes());
    ASSIGN_OR_RETURN(v1::CommitFactLoadResponse response, client_.CommitFactLoad(commit_));
    for (OutputFile* file : files) {
      if (file != nullptr) RETURN_IF_ERROR(file->Commit());
    }
    NoteSkipped(reader_, *response.mutable_report());
    return std::move(*response.mutable_report());
  }

  Client& client_;
  const FactLoad& load_;
  const v1::Fact& fact_;
  CsvReader& reader_;
  v1::TimeFormat format_;
  std::vector<int> sent_;  // The file's columns that the service needs.
  std::vector<bool> kept_;
  bool keeps_all_ = true;
  std::unique_ptr<OutputFile> out_, unknown_, rejects_;

  Pipeline<v1::ResolveRequest> pipeline_;
  std::deque<CsvChunk> waiting_;  // One for each batch in flight.
  CsvChunk spare_;                // Its buffers serve the next chunk.
  std::string buffer_;
  uint64_t batches_ = 0;
  Digest digest_;
  v1::CommitFactLoadRequest commit_;
};

}  // namespace

absl::StatusOr<v1::LoadReport> LoadFacts(Client& client, const FactLoad& load) {
  if (load.out.empty()) return Invalid("a fact load needs somewhere to write");
  RETURN_IF_ERROR(CheckDistinctFiles({load.source.path, load.out, load.unknown_out, load.rejects}));
  ASSIGN_OR_RETURN(const v1::Schema schema, client.GetSchema());
  ASSIGN_OR_RETURN(const v1::Fact* const fact, RequireNamed(schema.facts(), "fact", load.fact));
  TableSource source = load.source;
  source.read = MergeReadOptions(source.read, fact->read());
  std::vector<std::vector<std::string>> wanted;
  for (const std::string& name : FactColumns(*fact)) wanted.push_back({name});
  ASSIGN_OR_RETURN(const std::unique_ptr<CsvReader> reader, CsvReader::Open(source, wanted));
  return FactLoader(client, load, *fact, *reader).Run(source.read);
}

}  // namespace dimkey
