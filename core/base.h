// The vocabulary that every layer uses.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace dimkey {

// On Debian 12 this is not std::string_view, so the project uses Abseil's throughout.
using absl::string_view;

using SurrogateKey = int64_t;
inline constexpr SurrogateKey kUnknownKey = -1;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

template <typename... Parts>
absl::Status Refused(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

// `status`, with `context` before its message.
inline absl::Status Within(string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

inline void Append(std::string& out, string_view bytes) { out.append(bytes.data(), bytes.size()); }

// Unaligned access to plain values. The wire and disk formats are little-endian, as the host is.
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

template <typename T>
T LoadAs(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <typename T>
string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Starts fetching a cache line, but only into the second level: the first has room for few misses
// at a time, and a probe of the key index that goes through it takes twice as long.
inline void Preload(const void* address) { __builtin_prefetch(address, 0, 2); }

}  // namespace dimkey

#define DIMKEY_JOIN_NOW(a, b) a##b
#define DIMKEY_JOIN(a, b) DIMKEY_JOIN_NOW(a, b)

#define DIMKEY_RETURN_IF_ERROR(failure, expression)                         \
  do {                                                                      \
    if (absl::Status failure = (expression); !failure.ok()) return failure; \
  } while (false)
#define RETURN_IF_ERROR(expression) \
  DIMKEY_RETURN_IF_ERROR(DIMKEY_JOIN(failure_, __COUNTER__), expression)

#define DIMKEY_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                               \
  if (!result.ok()) return result.status();                 \
  target = *std::move(result)
#define ASSIGN_OR_RETURN(target, expression) \
  DIMKEY_ASSIGN_OR_RETURN(DIMKEY_JOIN(result_, __COUNTER__), target, expression)
