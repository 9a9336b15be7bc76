#include "client/cli/backend.h"

namespace dimkey {

absl::StatusOr<Client*> Backend::Connect() {
  if (client_) return &*client_;
  if (!flags_.server.empty()) return &client_.emplace(flags_.server);
  ServerOptions options;
  options.store.directory = flags_.data;
  options.store.create = flags_.command == "apply";
  options.store.warm = false;
  if (flags_.cache_memory) options.store.cache_bytes = *flags_.cache_memory;
  ASSIGN_OR_RETURN(server_, Server::Start(options));
  return &client_.emplace(server_->InProcessChannel(Connection::ChannelArguments()),
                          ClientOptions());
}

}  // namespace dimkey
