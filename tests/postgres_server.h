// A PostgreSQL of its own for a test or benchmark: Debian's, on loopback, never run as root.
#pragma once

#include <optional>

#include "tests/process.h"

namespace dimkey {

// The path of one of PostgreSQL's programs.
std::string PostgresProgram(const std::string& name);

class PostgresServer {
 public:
  static constexpr char kPassword[] = "s3cret-word";

  // `settings` are NAME=VALUE.
  explicit PostgresServer(std::vector<std::string> settings = {"fsync=off"});
  ~PostgresServer();

  // Stops it at once, as a crash would; and starts it again, on the same port.
  void Crash();
  void Start();

  // With the user's password.
  std::string url(const std::string& database = "postgres") const;
  int port() const { return port_; }

  // Runs statements through psql, and gives a line for each row, with | between values. Throws on
  // failure.
  std::string Sql(const std::string& statements, const std::string& database = "postgres") const;

 private:
  TempDir directory_;
  int port_;
  std::vector<std::string> settings_;
  std::optional<Process> server_;
};

}  // namespace dimkey
