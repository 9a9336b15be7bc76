#pragma once

#include <cstdlib>

#include "absl/synchronization/mutex.h"

namespace dimkey {

// Process-wide settings, for the start of main.
inline void SetUpProgram() {
  // Debian builds Abseil with deadlock detection on, so each of gRPC's locks takes a global one.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // gRPC would print a line of its own for each failed handshake, among the program's.
  setenv("GRPC_VERBOSITY", "NONE", /*overwrite=*/0);
}

}  // namespace dimkey
