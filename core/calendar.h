// The generated dimension of days. Nothing of it is stored.
#pragma once

#include "core/base.h"
#include "core/time.h"
#include "dimkey/v1/schema.pb.h"

namespace dimkey {

struct Calendar {
  static absl::StatusOr<Calendar> Make(const v1::Calendar& definition);

  // The key and attributes that every calendar has.
  static const v1::Dimension& Shape();

  // The surrogate key of a normalised date key, or kUnknownKey if the day is out of range.
  SurrogateKey KeyOf(string_view date) const;

  // A day's cells, in the order of Shape.
  std::string RowOf(Days day) const;

  Days first = 0;
  Days last = 0;
  SurrogateKey first_key = 0;
  SurrogateKey last_key = 0;
  int fiscal_year_start = 1;
};

}  // namespace dimkey
