#include "cli/bench/listener.hpp"

#include "cli/bench/protocol.hpp"
#include "cli/bench/worker.hpp"
#include "cli/common/tcp.hpp"

namespace weft::cli::bench {
namespace {

// How long to wait for either side: longer than the coordinator does, so that it reports the cause.
Duration patience_for(const Frame& first, const Channel& client) {
  if (first.kind != kGreet || first.body.size() != sizeof(Greeting) ||
      first.as<Greeting>().version != kProtocolVersion) {
    throw Error(EPROTO, client.name() + " is not the same version of weft bench");
  }
  return std::clamp<Duration>(Duration(first.as<Greeting>().timeout_ns), 0s, 1h) + 2s;
}

void relay(Channel& client, const std::string& host, const Options& options) {
  Frame request = client.receive(Clock::now() + options.timeout);
  const Duration patience = patience_for(request, client);
  const auto worker = start_worker("the listener's worker", host, options.cpu_for(Role::kTarget));
  while (request.kind != kQuit) {
    const Time deadline = Clock::now() + patience;
    worker->send(request, deadline);
    Channel* const channels[] = {worker.get(), &client};
    const int speaker = Channel::first_readable(channels, deadline);
    if (speaker < 0) throw Error(ETIMEDOUT, client.name() + " or the provider is silent");
    const Frame reply = channels[speaker]->receive(deadline);
    if (speaker != 0) throw Error(EPROTO, client.name() + " spoke out of turn");
    if (reply.kind == kFailed) {
      // Wait for the client: ending our worker fails its own, whose report might overtake the
      // cause.
      if (client.try_send(reply, deadline)) client.readable(Clock::now() + 2s);
      throw Error(EIO, reply.body);
    }
    client.send(reply, deadline);
    request = client.receive(Clock::now() + patience);
  }
}

}  // namespace

void listen_and_relay(const Options& options) {
  Descriptor socket = tcp_accept_one(options.bind, options.port);
  const std::string host = local_address(socket).host;
  const std::string name = "the client at " + remote_address(socket).host;
  Channel client(std::move(socket), name);
  try {
    relay(client, host, options);
  } catch (const Error& error) {
    client.try_send({kFailed, error.what()}, Clock::now());
    throw;
  }
}

}  // namespace weft::cli::bench
