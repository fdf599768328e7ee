#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>

#include "cli/common/framed_socket.hpp"

namespace weft::cli {

// A socket to a forked process, which outlives neither this object nor this process. The child's
// standard output goes to standard error. Fork before this process has a second thread.
class Child final : public FramedSocket {
 public:
  Child(std::string name, const std::function<void(FramedSocket& parent)>& body);
  ~Child() override;

  bool ends_within(Duration timeout);

 private:
  struct Forked {
    pid_t id;
    Descriptor socket;
  };

  Child(std::string name, Forked forked);
  static Forked start(const std::function<void(FramedSocket&)>& body);

  std::string describe_end() override;

  pid_t id_;
  std::optional<int> status_;  // once it has ended
};

}  // namespace weft::cli
