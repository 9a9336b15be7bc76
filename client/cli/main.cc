#include <grpc/grpc.h>

#include "client/cli/cli.h"
#include "core/program.h"

int main(int argc, char** argv) {
  dimkey::SetUpProgram();
  grpc_init();  // Never undone, which spares each command the wait for gRPC's threads.
  return dimkey::RunCli({argv + 1, argv + argc}, {});
}
