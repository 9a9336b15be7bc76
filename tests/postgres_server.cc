#include "tests/postgres_server.h"

#include <pwd.h>

#include <unistd.h>

#include <csignal>

namespace dimkey {
namespace {

std::vector<std::string> Unprivileged(std::vector<std::string> command) {
  if (geteuid() == 0) {
    command.insert(command.begin(), {"setpriv", "--reuid=nobody", "--regid=nogroup",
                                     "--clear-groups", "--pdeathsig=KILL"});
  }
  return command;
}

}  // namespace

std::string PostgresProgram(const std::string& name) {
  int newest = 0;
  for (const auto& release : std::filesystem::directory_iterator("/usr/lib/postgresql")) {
    if (std::filesystem::exists(release.path() / "bin/postgres"))
      newest = std::max(newest, std::stoi(release.path().filename()));
  }
  return "/usr/lib/postgresql/" + std::to_string(newest) + "/bin/" + name;
}

PostgresServer::PostgresServer(std::vector<std::string> settings)
    : port_(UnusedPort()), settings_(std::move(settings)) {
  const std::string password = WriteFile(directory_ / "password", kPassword);
  for (const std::string& path : {directory_.path().string(), password}) {
    if (geteuid() == 0 && chown(path.c_str(), getpwnam("nobody")->pw_uid, 0) != 0)
      throw std::runtime_error("cannot give away " + path);
  }
  Process init(
      Unprivileged({PostgresProgram("initdb"), "-D", directory_ / "data", "-U", "dimkey",
                    "--auth=md5", "--pwfile", password, "--no-sync", "--locale=C", "-E", "UTF8"}));
  if (init.Wait() != 0) throw std::runtime_error("initdb: " + init.output());
  Start();
}

void PostgresServer::Start() {
  std::vector<std::string> command = {PostgresProgram("postgres"),
                                      "-D",
                                      directory_ / "data",
                                      "-h",
                                      "127.0.0.1",
                                      "-p",
                                      std::to_string(port_),
                                      "-k",
                                      ""};
  for (const std::string& setting : settings_) command.insert(command.end(), {"-c", setting});
  server_.emplace(Unprivileged(command));
  server_->AwaitOutput("ready to accept connections");
}

void PostgresServer::Crash() {
  if (server_) server_->Wait(SIGQUIT);
  server_.reset();
}

PostgresServer::~PostgresServer() { Crash(); }

std::string PostgresServer::url(const std::string& database) const {
  return std::string("postgresql://dimkey:") + kPassword + "@127.0.0.1:" + std::to_string(port_) +
         "/" + database;
}

std::string PostgresServer::Sql(const std::string& statements, const std::string& database) const {
  Process psql({PostgresProgram("psql"), "-XAtq", "-v", "ON_ERROR_STOP=1", "-c",
                "SET TimeZone = 'UTC'; SET client_min_messages = error", "-c", statements,
                url(database)});
  if (psql.Wait() != 0) throw std::runtime_error(psql.output());
  return psql.output();
}

}  // namespace dimkey
