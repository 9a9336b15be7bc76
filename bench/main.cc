#include <iostream>
#include <map>

#include "bench/bench.h"
#include "core/program.h"

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> all = {{"lookup", dimkey::BenchLookup},
                                                 {"facts", dimkey::BenchFacts},
                                                 {"dimension", dimkey::BenchDimension}};
  std::vector<std::string> chosen(argv + 1, argv + argc);
  if (chosen.empty()) chosen = {"lookup", "facts", "dimension"};
  dimkey::SetUpProgram();
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    for (const std::string& name : chosen) {
      dimkey::Require(all.contains(name), "the benchmarks are lookup, facts and dimension");
      all.at(name)();
    }
  } catch (const std::exception& error) {
    std::cerr << "bench: " << error.what() << "\n";
    return 1;
  }
  return 0;
}
