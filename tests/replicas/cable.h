// A network between one replica and PostgreSQL, both on loopback, that a test can break.
#pragma once

#include <atomic>
#include <list>
#include <thread>

namespace dimkey {

class Cable {
 public:
  explicit Cable(int far_port);
  ~Cable();

  int port() const { return port_; }

  // While it is cut nothing arrives, and nobody is told. What was sent arrives afterwards.
  void SetCut(bool cut) { cut_ = cut; }
  // The next request that has `text` in it arrives, and its connection closes before the reply.
  void LoseReplyTo(const char* text) { lose_reply_to_ = text; }
  bool lost_reply() const { return lose_reply_to_ == nullptr; }

 private:
  void Carry(int near);

  const int far_port_;
  int listener_;
  int port_;
  std::atomic<bool> cut_{false};
  std::atomic<const char*> lose_reply_to_{nullptr};
  std::atomic<bool> closing_{false};
  std::thread acceptor_;
  std::list<std::thread> carriers_;
};

}  // namespace dimkey
