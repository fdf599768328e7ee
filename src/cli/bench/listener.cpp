#include "cli/bench/listener.hpp"

#include "cli/bench/protocol.hpp"
#include "cli/bench/worker.hpp"
#include "cli/common/tcp.hpp"

namespace weft::cli::bench {
namespace {

// How long to wait for either side: longer than the coordinator does, so that it reports the cause.
Duration timeout_for(const Frame& first, const FramedSocket& client) {
  if (first.kind != kHello || first.body.size() != sizeof(HelloRequest) ||
      first.as<HelloRequest>().version != kProtocolVersion) {
    throw Error(EPROTO, client.name() + " is not the same version of weft bench");
  }
  return std::clamp<Duration>(Duration(first.as<HelloRequest>().timeout_ns), 0s, 1h) + 2s;
}

void relay(FramedSocket& client, const std::string& host, const BenchOptions& options) {
  Frame request = client.receive(Clock::now() + options.timeout);
  const Duration timeout = timeout_for(request, client);
  const auto worker = start_worker("the listener's worker", host, options.cpu_for(Role::kTarget));
  while (request.kind != kQuit) {
    const Time deadline = Clock::now() + timeout;
    worker->send(request, deadline);
    FramedSocket* const channels[] = {worker.get(), &client};
    const int source = FramedSocket::first_readable(channels, deadline);
    if (source < 0) throw Error(ETIMEDOUT, client.name() + " or the provider is silent");
    const Frame reply = channels[source]->receive(deadline);
    if (source != 0) throw Error(EPROTO, client.name() + " spoke out of turn");
    if (reply.kind == kFailed) {
      // Wait for the client: ending our worker fails its own, whose report might overtake the
      // cause.
      if (client.try_send(reply, deadline)) client.readable(Clock::now() + 2s);
      throw Error(EIO, reply.body);
    }
    client.send(reply, deadline);
    request = client.receive(Clock::now() + timeout);
  }
}

}  // namespace

void listen_and_relay(const BenchOptions& options) {
  Descriptor socket = tcp_accept_one(options.bind, options.port);
  const std::string host = local_address(socket).host;
  const std::string name = "the client at " + remote_address(socket).host;
  FramedSocket client(std::move(socket), name);
  try {
    relay(client, host, options);
  } catch (const Error& error) {
    client.try_send({kFailed, error.what()}, Clock::now());
    throw;
  }
}

}  // namespace weft::cli::bench
