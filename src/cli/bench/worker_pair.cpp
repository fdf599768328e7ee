#include "cli/bench/worker_pair.hpp"

#include <fmt/core.h>

#include "cli/bench/worker.hpp"
#include "cli/common/tcp.hpp"

namespace weft::cli::bench {

WorkerPair::WorkerPair(const BenchOptions& options)
    : timeout_(options.timeout), remote_(!options.host.empty()) {
  std::string host = "127.0.0.1";
  if (remote_) {
    Descriptor socket = tcp_connect(options.host, options.port, options.bind, timeout_);
    host = local_address(socket).host;
    channels_[1] = std::make_unique<FramedSocket>(std::move(socket), "the peer at " + options.host);
  } else {
    channels_[1] = start_worker("the peer", host, options.cpu_for(Role::kTarget));
  }
  channels_[0] = start_worker("the measuring process", host, options.cpu_for(Role::kInitiator));
}

WorkerPair::Bodies WorkerPair::ask(MessageType kind, const Bodies& requests) {
  const Time deadline = Clock::now() + timeout_;
  std::vector<FramedSocket*> awaited;
  for (size_t side = 0; side < 2; ++side) {
    channels_[side]->send({kind, requests[side]}, deadline);
    awaited.push_back(channels_[side].get());
  }

  Bodies replies;
  std::optional<std::string> unavailable;
  while (!awaited.empty()) {
    const int index = FramedSocket::first_readable(awaited, deadline);
    if (index < 0) {
      throw Error(ETIMEDOUT,
                  fmt::format("{}{} is silent: no answer in {:g} s (see --timeout)",
                              awaited.back()->name(), kind == kHello ? "" : " or the provider",
                              std::chrono::duration<double>(timeout_).count()));
    }
    FramedSocket& channel = *awaited[index];
    awaited.erase(awaited.begin() + index);
    const size_t side = &channel == channels_[0].get() ? 0 : 1;
    Frame reply = channel.receive(deadline);
    const std::string source = remote_ && side == 1 ? channel.name() + ": " : "";
    if (reply.kind == kFailed) throw Error(EIO, source + reply.body);
    if (reply.kind == kDone) {
      replies[side] = std::move(reply.body);
    } else if (reply.kind != kUnavailable) {
      throw Error(EPROTO, channel.name() + " speaks another protocol");
    } else if (!unavailable || side == 0) {
      unavailable = source + reply.body;
    }
  }
  if (unavailable) throw Unavailable(*unavailable);
  return replies;
}

void WorkerPair::quit() {
  for (const auto& channel : channels_) channel->send({kQuit}, Clock::now() + timeout_);
}

}  // namespace weft::cli::bench
