// A dimension's definition, worked out into the form that loads and lookups use.
#pragma once

#include <memory>
#include <vector>

#include "absl/time/time.h"
#include "core/base.h"
#include "core/calendar.h"
#include "core/normalise.h"
#include "core/row.h"
#include "core/value.h"
#include "dimkey/disk/disk.pb.h"

namespace dimkey {

// A key part or stored attribute. A key part's spelling is kept as a type 0 value is.
struct CellSpec {
  std::string name;
  v1::ValueType type = v1::VALUE_TYPE_TEXT;
  v1::Scd scd = v1::SCD_0;
  IgnoreSet ignore;
  bool shared = true;  // Every version shows the member's one value.
  bool dropped = false;
  uint64_t shared_since = 0;
  google::protobuf::RepeatedPtrField<std::string> aliases;

  bool Same(string_view a, string_view b) const {
    return SameBytes(a, b) || SameValue(a, b, type, ignore);
  }
};

// A key part or attribute as it is exported.
struct ColumnSpec {
  enum Source { kOwn, kPrevious, kCurrent };

  std::string name;
  size_t cell = 0;
  Source source = kOwn;
};

// Immutable once made.
struct DimensionSpec {
  // REQUIRES: `stored` came from EvolveCatalog.
  static absl::StatusOr<std::shared_ptr<const DimensionSpec>> Make(
      const disk::StoredDimension& stored);

  const v1::Dimension& definition() const { return stored.definition(); }
  const std::string& name() const { return stored.definition().name(); }
  bool reaches_back() const { return definition().first_version() != v1::FIRST_VERSION_OBSERVED; }
  bool keeps_last_version() const {
    return definition().on_deleted() == v1::ON_DELETED_LAST_VERSION;
  }

  // Reads times in the dimension's zone, with its `read` defaults for what `format` leaves unset.
  TimeParser Times(const v1::TimeFormat& format = {}) const {
    return {zone, WithDefaults(format, definition().read())};
  }

  // The key as `row` spells it, for people.
  std::string KeyText(Row row) const;
  // `row` without its attributes.
  Row KeyCells(Row row, Arena& arena) const;

  disk::StoredDimension stored;
  absl::TimeZone zone;
  size_t key_parts = 0;
  std::vector<CellSpec> cells;
  std::vector<ColumnSpec> columns;
  bool has_dropped_cells = false;
  bool has_type0_attributes = false;
  std::optional<Calendar> calendar;
};

}  // namespace dimkey
