// The commits that have no input rows: undo, aliases, and members made by lookups.
#pragma once

#include <span>

#include "dimkey/v1/load.pb.h"
#include "storage/dimension.h"

namespace dimkey {

absl::StatusOr<v1::LoadReport> Undo(Dimension& dimension, const v1::UndoRequest& request);

absl::StatusOr<v1::LoadReport> AddAlias(Dimension& dimension, const v1::AddAliasRequest& request);

struct UnknownKey {
  std::string key;       // Normalised.
  std::string spelling;  // A row of the key parts.
};

// Makes a member, as the dimension's on_unknown says, for each key that still has none.
absl::Status CreateMembers(Dimension::Writer& writer, std::span<const UnknownKey> keys,
                           const v1::LoadInfo& cause);

// The row that stores a well-formed key's parts.
std::string SpellKey(const DimensionSpec& spec, std::span<const string_view> parts,
                     TimeParser& times);

}  // namespace dimkey
