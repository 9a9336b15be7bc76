// Checking a schema, and changing from one to another.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/base.h"
#include "core/display.h"
#include "dimkey/disk/disk.pb.h"
#include "dimkey/v1/schema.pb.h"

namespace dimkey {

// The columns that follow the attributes in every export.
inline constexpr const char* kAuditColumns[] = {
    "valid_from", "valid_to",      "is_current",      "is_inferred",
    "version",    "change_reason", "created_by_load", "updated_by_load"};

// Whether exports of `dimension` add a column of this name.
bool IsAuditColumn(const std::string& dimension, const std::string& name);

// `schema` with its defaults filled in, or what is wrong with it.
absl::StatusOr<v1::Schema> CheckSchema(v1::Schema schema);

// What EvolveCatalog must know of a stored dimension.
struct DimensionFacts {
  bool populated = false;
  uint64_t next_revision = 1;
};

// The catalog that follows `before` when `schema` is applied. Nothing stored is forgotten: what the
// schema leaves out stays in the catalog, and returns with its values if it is declared again.
absl::StatusOr<disk::Catalog> EvolveCatalog(const disk::Catalog& before, const v1::Schema& schema,
                                            absl::FunctionRef<DimensionFacts(uint32_t id)> facts);

// One line for each difference between two checked schemas.
std::vector<std::string> DescribeChanges(const v1::Schema& before, const v1::Schema& after);

// The item of a repeated field with this name, or null.
template <typename Items>
auto* FindNamed(Items& items, string_view name) {
  for (auto& item : items) {
    if (item.name() == name) return &item;
  }
  return decltype(&*items.begin()){nullptr};
}

// As FindNamed, but a missing `what` is NOT_FOUND, with the names that there are.
template <typename Item>
absl::StatusOr<const Item*> RequireNamed(const google::protobuf::RepeatedPtrField<Item>& items,
                                         string_view what, string_view name) {
  if (const Item* found = FindNamed(items, name)) return found;
  std::string names;
  for (const Item& item : items) absl::StrAppend(&names, names.empty() ? "" : ", ", item.name());
  return absl::NotFoundError(
      absl::StrCat("there is no ", what, " ", Quoted(name), "; ",
                   names.empty() ? "apply a schema that declares it" : "the schema has ", names));
}

// The fact's columns that a load must send: its event time, business keys and id, each once.
std::vector<std::string> FactColumns(const v1::Fact& fact);

}  // namespace dimkey
