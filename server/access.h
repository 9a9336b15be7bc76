// Who is calling, and what they may call.
#pragma once

#include <grpcpp/server_context.h>
#include <spdlog/logger.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

#include "core/base.h"

namespace dimkey {

// A set of these is a bit mask.
enum Role : uint8_t { kLoadRole = 1, kWriteRole = 2, kAdminRole = 4 };

// The roles of which a caller of `method` needs one.
uint8_t RolesFor(string_view method);

struct Caller {
  std::string name;  // Empty if the server asks for no credentials.
  uint8_t roles = 0;
};

// PERMISSION_DENIED unless the caller has one of the roles for `method`.
absl::Status CheckRole(const Caller& caller, string_view method);

// Thread-safe.
class Access {
 public:
  // Without a file of tokens, whoever could connect is an admin.
  static absl::StatusOr<std::unique_ptr<Access>> Open(std::string token_file, spdlog::logger& log);

  // UNAUTHENTICATED, or UNAVAILABLE while the file has no usable token.
  absl::StatusOr<Caller> Identify(const grpc::ServerContextBase& context);

 private:
  struct Token {
    std::string secret;
    Caller caller;
  };

  Access(std::string path, spdlog::logger& log) : path_(std::move(path)), log_(log) {}

  // Keeps the lines that are right, and returns what is wrong with the first that is not.
  absl::Status Parse(const absl::StatusOr<std::string>& text);
  absl::Status AddLine(string_view line);
  void Refresh();

  const std::string path_;
  spdlog::logger& log_;
  std::mutex mutex_;
  std::chrono::steady_clock::time_point next_read_;
  absl::StatusOr<std::string> text_;
  std::vector<Token> tokens_;
};

}  // namespace dimkey
