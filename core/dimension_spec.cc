#include "core/dimension_spec.h"

#include <algorithm>

#include "core/display.h"

namespace dimkey {

absl::StatusOr<std::shared_ptr<const DimensionSpec>> DimensionSpec::Make(
    const disk::StoredDimension& stored) {
  auto spec = std::make_shared<DimensionSpec>();
  spec->stored = stored;
  const v1::Dimension& definition = stored.definition();
  ASSIGN_OR_RETURN(spec->zone, LoadZone(stored.time_zone()));
  if (definition.has_calendar()) {
    ASSIGN_OR_RETURN(spec->calendar, Calendar::Make(definition.calendar()));
  }
  const v1::Dimension& shape = spec->calendar ? Calendar::Shape() : definition;

  for (const v1::KeyPart& part : shape.key()) {
    spec->columns.push_back({part.name(), spec->cells.size(), ColumnSpec::kOwn});
    CellSpec& cell = spec->cells.emplace_back();
    cell.name = part.name();
    cell.type = part.type();
    cell.ignore = IgnoreSet(part.ignore());
    cell.aliases = part.aliases();
  }
  spec->key_parts = spec->cells.size();

  const auto add_cell = [&](const v1::Attribute& attribute, bool dropped, uint64_t shared_since) {
    spec->cells.push_back({attribute.name(), attribute.type(), attribute.scd(),
                           IgnoreSet(attribute.ignore()),
                           attribute.scd() != v1::SCD_2 && attribute.scope() != v1::SCOPE_CURRENT,
                           dropped, shared_since, attribute.aliases()});
    spec->has_dropped_cells |= dropped;
    spec->has_type0_attributes |= attribute.scd() == v1::SCD_0;
  };
  for (const disk::StoredAttribute& attribute : stored.attributes()) {
    add_cell(attribute.definition(), attribute.dropped(), attribute.shared_since());
  }
  if (spec->calendar) {
    for (const v1::Attribute& attribute : shape.attributes()) add_cell(attribute, false, 0);
  }

  for (const v1::Attribute& attribute : shape.attributes()) {
    ColumnSpec column{attribute.name(), 0, ColumnSpec::kOwn};
    string_view source = attribute.name();
    if (!attribute.previous_of().empty()) {
      column.source = ColumnSpec::kPrevious;
      source = attribute.previous_of();
    } else if (!attribute.current_of().empty()) {
      column.source = ColumnSpec::kCurrent;
      source = attribute.current_of();
    }
    const auto cell = std::find_if(spec->cells.begin(), spec->cells.end(), [&](const CellSpec& c) {
      return !c.dropped && c.name == source;
    });
    column.cell = cell - spec->cells.begin();
    spec->columns.push_back(std::move(column));
  }
  return spec;
}

Row DimensionSpec::KeyCells(Row row, Arena& arena) const {
  return CombineRows(row, Row(), arena, [&](size_t i, const Cell& cell, const Cell&) {
    return i < key_parts ? cell : std::nullopt;
  });
}

std::string DimensionSpec::KeyText(Row row) const {
  std::vector<string_view> parts(key_parts);
  CellReader reader(row);
  for (string_view& part : parts) part = TextOf(reader.Next());
  return JoinKey(parts);
}

}  // namespace dimkey
