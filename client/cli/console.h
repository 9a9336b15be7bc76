// What the command shows: tables, summaries and progress. Users' text is made printable.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "client/cli/cli.h"
#include "client/tables/output_file.h"
#include "core/base.h"
#include "core/time.h"

namespace dimkey {

// The first row is the heading. Columns of numbers are aligned to the right.
using TextTable = std::vector<std::vector<std::string>>;
std::string FormatTable(TextTable table);

// 1,234,567.
std::string WithCommas(uint64_t number);

// "1 value", "2 values".
std::string Counted(uint64_t number, const char* what, const char* plural = "s");

std::string ToSeconds(const google::protobuf::Timestamp& time);

class Console {
 public:
  explicit Console(Streams streams);
  ~Console() { EndProgress(); }

  const Streams& streams() const { return streams_; }
  bool out_is_terminal() const;

  // Results, to standard output.
  absl::Status Print(string_view text);
  // One line for people, to standard error.
  void Say(string_view line);
  // Draws a bar on standard error, if that is a terminal and the work has taken a while.
  void Progress(uint64_t rows, double share);

 private:
  void EndProgress();

  Streams streams_;
  std::unique_ptr<OutputFile> out_;
  std::chrono::steady_clock::time_point next_draw_;
  bool drawn_ = false;
};

}  // namespace dimkey
