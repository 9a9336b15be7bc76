#include <algorithm>

#include "core/dimension_spec.h"
#include "core/display.h"
#include "core/key.h"
#include "core/schema.h"
#include "core/schema_yaml.h"

namespace dimkey {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

bool IsShared(const v1::Attribute& attribute) {
  return attribute.scd() != v1::SCD_2 && attribute.scope() != v1::SCOPE_CURRENT;
}

bool Has(const google::protobuf::RepeatedPtrField<std::string>& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

absl::Status CheckKeyChange(const v1::Dimension& before, const v1::Dimension& after) {
  bool same = before.key_size() == after.key_size();
  for (int i = 0; same && i < before.key_size(); ++i) {
    same = before.key(i).name() == after.key(i).name() &&
           before.key(i).type() == after.key(i).type() &&
           IgnoreSet(after.key(i).ignore()).Includes(IgnoreSet(before.key(i).ignore()));
  }
  if (same) return absl::OkStatus();
  return Refused("its key cannot change once it is loaded, except to ignore more");
}

// Gives each stored attribute of `after` its cell: the one that it had, or a new one.
absl::Status EvolveAttributes(uint64_t revision, disk::StoredDimension& stored) {
  auto& cells = *stored.mutable_attributes();
  for (disk::StoredAttribute& cell : cells) cell.set_dropped(true);
  const auto find = [&](const std::string& name) {
    return std::find_if(cells.begin(), cells.end(), [&](const disk::StoredAttribute& cell) {
      return cell.dropped() && FoldName(cell.definition().name()) == FoldName(name);
    });
  };
  v1::Dimension& dimension = *stored.mutable_definition();
  for (v1::Attribute& attribute : *dimension.mutable_attributes()) {
    const std::string former = attribute.renamed_from();
    if (!attribute.previous_of().empty() || !attribute.current_of().empty()) continue;
    auto found = find(attribute.name());
    if (const auto renamed = find(former); renamed != cells.end()) {
      if (found != cells.end() && found != renamed) {
        return Refused(former, " cannot be renamed: ", attribute.name(), " has values of its own");
      }
      found = renamed;
    }
    disk::StoredAttribute& cell = found != cells.end() ? *found : *cells.Add();
    if (cell.has_definition() && !IsShared(cell.definition())) cell.set_shared_since(revision);
    if (!IsShared(attribute)) cell.clear_shared_since();

    // A former name stays an alias, even once the schema stops saying so, until it is used again.
    if (!former.empty() && !Has(cell.former_names(), former)) cell.add_former_names(former);
    for (const std::string& name : cell.former_names()) {
      if (FindNamed(dimension.attributes(), name) == nullptr && !Has(attribute.aliases(), name)) {
        attribute.add_aliases(name);
      }
    }
    cell.set_dropped(false);
    *cell.mutable_definition() = attribute;
  }
  return absl::OkStatus();
}

absl::Status EvolveDimension(const v1::Dimension& after, const DimensionFacts& facts,
                             disk::StoredDimension& stored) {
  if (facts.populated) {
    RETURN_IF_ERROR(CheckKeyChange(stored.definition(), after));
  } else {
    stored.clear_attributes();
  }
  auto former = stored.former_special_members();
  former.MergeFrom(stored.definition().special_members());
  stored.clear_former_special_members();
  for (const v1::SpecialMember& member : former) {
    const auto same_key = [&](const auto& m) {
      return m.surrogate_key() == member.surrogate_key();
    };
    if (member.surrogate_key() != kUnknownKey &&
        std::none_of(after.special_members().begin(), after.special_members().end(), same_key)) {
      *stored.add_former_special_members() = member;
    }
  }
  *stored.mutable_definition() = after;
  RETURN_IF_ERROR(EvolveAttributes(facts.next_revision, stored));
  ASSIGN_OR_RETURN(const auto spec, DimensionSpec::Make(stored));
  return SpecialMatches::Of(*spec).status();
}

// Differences in every field but the name and the lists of named things.
void DescribeFields(string_view context, const Message& before, const Message& after,
                    std::vector<std::string>& lines) {
  for (int i = 0; i < before.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = before.GetDescriptor()->field(i);
    const string_view name = field->name();
    if (name == "name" || name == "renamed_from") continue;
    if (name == "attributes" || name == "dimensions" || name == "facts") continue;
    const std::string was = FormatSchemaField(before, *field);
    const std::string now = FormatSchemaField(after, *field);
    if (was != now) lines.push_back(absl::StrCat(context, name, " ", was, " -> ", now));
  }
}

template <typename Items>
void DescribeItems(const std::string& what, const Items& before, const Items& after,
                   std::vector<std::string>& lines) {
  std::vector<string_view> order;
  for (const auto& item : after) {
    const auto* was = FindNamed(before, item.name());
    if constexpr (std::is_same_v<std::decay_t<decltype(item)>, v1::Attribute>) {
      if (was == nullptr) was = FindNamed(before, item.renamed_from());
    }
    const std::string label = absl::StrCat(what, " ", item.name());
    if (was == nullptr) {
      lines.push_back(label + ": added");
      continue;
    }
    order.push_back(was->name());
    if (was->name() != item.name()) {
      lines.push_back(absl::StrCat(label, ": renamed from ", was->name()));
    }
    DescribeFields(label + ": ", *was, item, lines);
    if constexpr (std::is_same_v<std::decay_t<decltype(item)>, v1::Dimension>) {
      DescribeItems(label + ", attribute", was->attributes(), item.attributes(), lines);
    }
  }
  size_t next = 0;
  bool reordered = false;
  for (const auto& item : before) {
    if (std::find(order.begin(), order.end(), item.name()) == order.end()) {
      lines.push_back(absl::StrCat(what, " ", item.name(), ": left out; what it stored is kept"));
    } else {
      reordered |= order[next++] != item.name();
    }
  }
  if (reordered) lines.push_back(what + "s: reordered");
}

}  // namespace

absl::StatusOr<disk::Catalog> EvolveCatalog(const disk::Catalog& before, const v1::Schema& schema,
                                            absl::FunctionRef<DimensionFacts(uint32_t id)> facts) {
  disk::Catalog after = before;
  ASSIGN_OR_RETURN(*after.mutable_schema(), CheckSchema(schema));
  auto& all = *after.mutable_dimensions();
  for (v1::Dimension& dimension : *after.mutable_schema()->mutable_dimensions()) {
    const auto found = std::find_if(all.begin(), all.end(), [&](const disk::StoredDimension& d) {
      return d.definition().name() == dimension.name();
    });
    disk::StoredDimension& stored = found != all.end() ? *found : *all.Add();
    if (stored.id() == 0) stored.set_id(all.size());
    stored.set_time_zone(after.schema().time_zone());
    RETURN_IF_ERROR(Within("dimension " + dimension.name(),
                           EvolveDimension(dimension, facts(stored.id()), stored)));
    dimension = stored.definition();
  }
  return after;
}

std::vector<std::string> DescribeChanges(const v1::Schema& before, const v1::Schema& after) {
  std::vector<std::string> lines;
  if (!before.dimensions().empty()) DescribeFields("", before, after, lines);
  DescribeItems("dimension", before.dimensions(), after.dimensions(), lines);
  DescribeItems("fact", before.facts(), after.facts(), lines);
  return lines;
}

}  // namespace dimkey
