// The parts of the benchmarks that need C++. bench/suite runs them.
#include <iostream>
#include <map>

#include "bench/bench.h"
#include "core/program.h"
#include "tests/postgres_server.h"

namespace {

// Prints its URL, and serves until standard input ends.
void ServePostgres(const dimkey::Arguments& settings) {
  const dimkey::PostgresServer server(settings);
  std::cout << server.url() << '\n' << std::flush;
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(const dimkey::Arguments&)> parts = {
      {"api", dimkey::BenchApi},
      {"growth", dimkey::BenchGrowth},
      {"lookup", dimkey::BenchLookup},
      {"postgres", ServePostgres},
      {"replicas", dimkey::BenchReplicas}};
  dimkey::SetUpProgram();
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    dimkey::Require(argc > 1 && parts.contains(argv[1]), "run this through ./dev bench");
    parts.at(argv[1])({argv + 2, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << "bench: " << error.what() << "\n";
    return 1;
  }
  return 0;
}
