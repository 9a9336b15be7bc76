// The dimkey command.
#pragma once

#include <string>
#include <vector>

namespace dimkey {

// File descriptors.
struct Streams {
  int in = 0;
  int out = 1;
  int err = 2;
};

// Runs a command line, without the program's name. Returns 0 if done, 1 if it failed, and 2 for
// wrong usage.
int RunCli(const std::vector<std::string>& arguments, Streams streams);

}  // namespace dimkey
