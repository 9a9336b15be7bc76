#pragma once

#include "absl/container/flat_hash_map.h"
#include "core/display.h"
#include "core/schema.h"
#include "storage/dimension.h"

namespace dimkey {

// One version of a store's schema, with the dimensions that it declares. Immutable.
struct Catalog {
  const v1::Schema& schema() const { return stored.schema(); }

  absl::StatusOr<Dimension*> FindDimension(string_view name) const {
    const auto found = dimensions.find(name);
    if (found != dimensions.end()) return found->second;
    return RequireNamed(schema().dimensions(), "dimension", name).status();
  }

  absl::StatusOr<const v1::Fact*> FindFact(string_view name) const {
    return RequireNamed(schema().facts(), "fact", name);
  }

  disk::Catalog stored;
  absl::TimeZone zone;
  absl::flat_hash_map<std::string, Dimension*> dimensions;
};

}  // namespace dimkey
