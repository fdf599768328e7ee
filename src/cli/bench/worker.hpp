#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/common/framed_socket.hpp"

namespace weft::cli::bench {

// Forks a process that serves the requests of protocol.hpp, with its endpoints at the numeric
// address `host`, and pinned to `cpu` if there is one.
std::unique_ptr<FramedSocket> start_worker(std::string name, const std::string& host,
                                           std::optional<size_t> cpu);

}  // namespace weft::cli::bench
