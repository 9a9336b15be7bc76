#include "tests/replicas/cable.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <stdexcept>
#include <string_view>

namespace dimkey {

Cable::Cable(int far_port)
    : far_port_(far_port), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(listener_, generic, size) != 0 || listen(listener_, 64) != 0 ||
      getsockname(listener_, generic, &size) != 0) {
    throw std::runtime_error("cannot listen");
  }
  port_ = ntohs(address.sin_port);
  acceptor_ = std::thread([this] {
    for (int near = 0; (near = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      carriers_.emplace_back(&Cable::Carry, this, near);
    }
  });
}

Cable::~Cable() {
  closing_ = true;
  shutdown(listener_, SHUT_RDWR);
  acceptor_.join();
  for (std::thread& carrier : carriers_) carrier.join();
  close(listener_);
}

void Cable::Carry(int near) {
  const int far = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const sockaddr_in address{AF_INET, htons(far_port_), {htonl(INADDR_LOOPBACK)}, {}};
  bool open = connect(far, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  const int on = 1;
  for (const int end : {near, far}) setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  bool doomed = false;
  char buffer[65536];
  while (open && !closing_) {
    pollfd ends[] = {{near, POLLIN, 0}, {far, POLLIN, 0}};
    poll(ends, cut_ ? 0 : 2, 20);
    for (const pollfd& end : ends) {
      if (!open || end.revents == 0 || cut_) continue;
      const ssize_t got = read(end.fd, buffer, sizeof buffer);
      open = got > 0 && !(doomed && end.fd == far) &&
             send(end.fd == near ? far : near, buffer, got, MSG_NOSIGNAL) == got;
      const char* text = lose_reply_to_;
      if (open && end.fd == near && text != nullptr &&
          std::string_view(buffer, got).find(text) != std::string_view::npos) {
        doomed = lose_reply_to_.compare_exchange_strong(text, nullptr);
      }
    }
  }
  close(near);
  close(far);
}

}  // namespace dimkey
