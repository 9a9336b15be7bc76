// usage: consumer HOST:PORT DIMENSION KEY...
#include <iostream>

#include "client/client.h"
#include "core/column.h"
#include "core/program.h"

int main(int argc, char** argv) {
  dimkey::SetUpProgram();
  dimkey::v1::LookupRequest request;
  request.set_dimension(argv[2]);
  dimkey::v1::Column& keys = *request.add_keys();
  for (int i = 3; i < argc; ++i) dimkey::AppendText(keys, argv[i]);

  const auto response = dimkey::Client(argv[1]).Lookup(request);
  if (!response.ok()) {
    std::cerr << response.status() << "\n";
    return 1;
  }
  for (const int64_t key : response->result().keys()) std::cout << key << "\n";
}
