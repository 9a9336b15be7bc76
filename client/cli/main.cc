#include "client/cli/cli.h"

int main(int argc, char** argv) { return dimkey::RunCli({argv + 1, argv + argc}, {}); }
