// A socket to the device. The device frees all that was made through it when it closes.
#pragma once

#include <mutex>
#include <string>

#include "commands.hpp"
#include "handles.hpp"

namespace efa_model {

class Connection {
 public:
  // Reads the environment anew. `host` replaces the process's own host.
  explicit Connection(const char* host = nullptr);

  int error() const { return error_; }
  int descriptor() const { return socket_.get(); }
  const Settings& settings() const { return settings_; }

  // True in a forked child, after reporting that `call` was a misuse.
  bool refuses_child(const char* call) const;

  Reply call(const Command& command, int descriptor = -1, File* returned = nullptr);
  void ring_doorbell();

 private:
  File socket_;
  std::mutex mutex_;
  Settings settings_;
  unsigned fork_depth_;
  int error_ = 0;
};

// For what hardware would answer with corruption or a hang. It makes the whole run fail.
void report_misuse(const std::string& text);

}  // namespace efa_model
