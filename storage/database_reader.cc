#include <set>

#include "absl/strings/match.h"
#include "storage/database_handles.h"

namespace dimkey {

struct Database::Reader::Pin {
  ~Pin() { rocks->db().ReleaseSnapshot(snapshot); }

  std::shared_ptr<Rocks> rocks;
  const rocksdb::Snapshot* snapshot = rocks->db().GetSnapshot();
};

// For one read, which holds its opening.
struct Database::Reader::Access {
  Access(const Reader& reader, Family family)
      : rocks(reader.pin_ ? reader.pin_->rocks : reader.handles_->Current()) {
    if (reader.pin_) options.snapshot = reader.pin_->snapshot;
    options.fill_cache = family == Family::kKeyed;
  }

  std::shared_ptr<Rocks> rocks;
  rocksdb::ReadOptions options;
};

Database::Reader Database::Latest() const { return {handles_.get(), nullptr}; }

Database::Reader Database::Snapshot() const {
  return {handles_.get(), std::shared_ptr<const Reader::Pin>(new Reader::Pin{handles_->Current()})};
}

absl::StatusOr<bool> Database::Reader::Get(Family family, string_view key,
                                           std::string& value) const {
  auto [rocks, options] = Access(*this, family);
  const rocksdb::Status status = rocks->db().Get(options, (*rocks)[family], ToSlice(key), &value);
  if (status.IsNotFound()) return false;
  RETURN_IF_ERROR(FromRocks(status));
  return true;
}

absl::StatusOr<bool> Database::Reader::Get(Family family, string_view key,
                                           google::protobuf::MessageLite& value) const {
  std::string bytes;
  ASSIGN_OR_RETURN(const bool found, Get(family, key, bytes));
  if (found) RETURN_IF_ERROR(ParseStored(bytes, value));
  return found;
}

absl::Status Database::Reader::GetMany(Family family, string_view prefix,
                                       std::span<const string_view> keys,
                                       absl::FunctionRef<void(size_t, string_view)> found) const {
  std::string joined;
  for (const string_view key : keys) absl::StrAppend(&joined, prefix, key);
  std::vector<rocksdb::Slice> slices;
  slices.reserve(keys.size());
  for (const char* next = joined.data(); const string_view key : keys) {
    next += slices.emplace_back(next, prefix.size() + key.size()).size();
  }
  std::vector<rocksdb::PinnableSlice> values(keys.size());
  std::vector<rocksdb::Status> statuses(keys.size());
  auto [rocks, options] = Access(*this, family);
  rocks->db().MultiGet(options, (*rocks)[family], keys.size(), slices.data(), values.data(),
                       statuses.data());
  for (size_t i = 0; i < keys.size(); ++i) {
    if (statuses[i].IsNotFound()) continue;
    RETURN_IF_ERROR(FromRocks(statuses[i]));
    found(i, ToView(values[i]));
  }
  return absl::OkStatus();
}

absl::Status Database::Reader::Scan(Family family, string_view prefix, string_view from,
                                    Visitor visit) const {
  return Iterate(family, prefix, from, /*back=*/false, visit);
}

absl::Status Database::Reader::ScanBack(Family family, string_view prefix, string_view from,
                                        Visitor visit) const {
  return Iterate(family, prefix, from, /*back=*/true, visit);
}

std::vector<std::string> Database::Reader::Cuts(Family family, string_view prefix) const {
  const std::shared_ptr<Rocks> rocks = Access(*this, family).rocks;
  rocksdb::ColumnFamilyMetaData files;
  rocks->db().GetColumnFamilyMetaData((*rocks)[family], &files);
  std::set<std::string> cuts = {""};
  for (const rocksdb::LevelMetaData& level : files.levels) {
    for (const rocksdb::SstFileMetaData& file : level.files) {
      if (absl::StartsWith(file.smallestkey, prefix))
        cuts.insert(file.smallestkey.substr(prefix.size()));
    }
  }
  return {cuts.begin(), cuts.end()};
}

absl::Status Database::Reader::Iterate(Family family, string_view prefix, string_view from,
                                       bool back, Visitor visit) const {
  auto [rocks, options] = Access(*this, family);
  options.fill_cache = false;
  const std::unique_ptr<rocksdb::Iterator> it(rocks->db().NewIterator(options, (*rocks)[family]));
  const std::string start = absl::StrCat(prefix, from);
  for (back ? it->SeekForPrev(start) : it->Seek(start);
       it->Valid() && absl::StartsWith(ToView(it->key()), prefix); back ? it->Prev() : it->Next()) {
    ASSIGN_OR_RETURN(const bool more,
                     visit(ToView(it->key()).substr(prefix.size()), ToView(it->value())));
    if (!more) break;
  }
  return FromRocks(it->status());
}

}  // namespace dimkey
