// Guesses at what a garbage value was meant to be.
#pragma once

#include "dimkey/v1/garbage.pb.h"
#include "storage/catalog.h"

namespace dimkey {

// Sets the hints of the groups that are open or dismissed. Reads each of their dimensions' keys
// once, holding no lock.
absl::Status AddHints(const Catalog& catalog,
                      google::protobuf::RepeatedPtrField<v1::GarbageGroup>& groups);

}  // namespace dimkey
