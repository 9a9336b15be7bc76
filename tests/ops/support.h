// What the tests of running a server share.
#pragma once

#include <functional>

#include "tests/harness.h"

namespace dimkey {

using absl::StatusCode;

// A customer dimension, a product dimension that infers, and a fact that refers to both.
extern const char kOpsSchema[];

std::shared_ptr<grpc::Channel> PlainChannel(const std::string& address);

// The reply to a call of any shape that gets one message and gives at most one.
absl::StatusOr<std::string> CallRaw(const std::shared_ptr<grpc::Channel>& channel,
                                    const std::string& method, const std::string& bytes,
                                    const std::string& authorization = "");

std::string Scrape(int port);
// The value of the series that is spelled exactly so, if there is one.
std::optional<double> Metric(int port, const std::string& series);

// Whether `condition` comes to hold within half a minute.
bool Eventually(const std::function<bool()>& condition);

// The files below `directory` that have `bytes` in them.
Texts FilesWith(const std::string& directory, const std::string& bytes);

// A whole number from the environment.
int Setting(const char* variable, int otherwise);

// Runs the command, and throws unless it succeeds.
CliResult Succeeds(const Texts& arguments, const std::string& input = "");

// A server in this process that has kOpsSchema.
class LocalServer {
 public:
  // Fills in the directory, the schema and a port.
  explicit LocalServer(const std::string& data, ServerOptions options = {});

  const std::string& address() const { return address_; }
  Client& client() { return *client_; }
  CliResult Cli(Texts arguments, const std::string& input = "") const;

 private:
  std::unique_ptr<Server> server_;
  std::string address_;
  std::optional<Client> client_;
};

// An upsert of customers, each a key and a city.
v1::UpsertRequest Customers(const std::vector<Texts>& rows);

}  // namespace dimkey
