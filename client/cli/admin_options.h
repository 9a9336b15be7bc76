// The options that say which store to use, and those of the commands that look after it.
#pragma once

#include "client/cli/command_line.h"

namespace dimkey {

// These may stand before or after the command's name.
inline void DeclareStore(Command c, Flags& flags) {
  c.Group("Store and output");
  c.Text("--data", "DIR", "Run on this data directory (default ./dimkey-data)", &flags.data);
  c.Text("--server", "HOST:PORT", "Use a running dimkeyd (or set DIMKEY_SERVER)", &flags.server);
  c.Number("--cache-memory", "SIZE", "Memory for key indexes, with --data (default 2G)",
           &flags.cache_memory)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""));
  c.Flag("--json", "Print results as JSON, one object a line", &flags.json);
}

// Fills in what the command line left to the environment and the defaults.
inline void SettleStore(Flags& flags) {
  if (!flags.data.empty() && !flags.server.empty()) throw CLI::ExcludesError("--data", "--server");
  const char* server = std::getenv("DIMKEY_SERVER");
  if (flags.data.empty() && flags.server.empty() && server != nullptr) flags.server = server;
  if (flags.data.empty()) flags.data = "dimkey-data";
}

inline void DeclareAdmin(Command& root, Flags&) {
  root.Sub("verify", "Check what is stored", "dimkey verify")
      .Target("DIMENSION", "Default: all", false);
}

}  // namespace dimkey
