#include "device/driver.hpp"

#include <fcntl.h>
#include <poll.h>

#include "base/error.hpp"
#include "device/variables.hpp"

namespace efa_model {
namespace {

void require(bool condition, int error) {
  if (!condition) throw weft::Error(error, "refused");
}

// The device reuses numbers at once, which is the hardest case for its users.
template <class Map>
uint32_t lowest_free_number(const Map& taken) {
  uint32_t number = 0;
  for (const auto& entry : taken) {
    if (entry.first != number) break;
    ++number;
  }
  return number;
}

template <class T>
Mapping<T> share_memory(File& file, size_t size) {
  file = File(memfd_create("efa-model", MFD_CLOEXEC));
  require(file && ftruncate(file.get(), static_cast<off_t>(size)) == 0, ENOMEM);
  Mapping<T> mapping = map_shared<T>(file, size);
  require(mapping != nullptr, ENOMEM);
  return mapping;
}

void release_handle(Port& port, uint32_t number) {
  if (--port.handles.at(number).users == 0) port.handles.erase(number);
}

void wait_for(std::vector<pollfd>& descriptors, Time until) {
  const Duration left = std::max<Duration>(until - weft::Clock::now(), 0ns);
  const timespec limit{left / 1s, (left % 1s).count()};
  ppoll(descriptors.data(), descriptors.size(), until == weft::kNever ? nullptr : &limit, nullptr);
}

}  // namespace

Driver::~Driver() {
  for (Client& client : clients_) remove(client);
}

void Driver::serve(int interrupt) {
  std::vector<pollfd> descriptors;
  for (;;) {
    const Time next = network_.run();
    descriptors = {{interrupt, POLLIN}, {listener_.get(), POLLIN}};
    for (Client& client : clients_) {
      descriptors.push_back({client.socket.get(), POLLIN});
      if (next == weft::kNever && std::exchange(client.awaits_quiet, false)) {
        const Reply reply;
        send_message(client.socket.get(), &reply, sizeof reply, -1);
      }
    }
    wait_for(descriptors, next);

    auto ready = descriptors.begin() + 2;
    for (auto client = clients_.begin(); client != clients_.end(); ++ready) {
      const bool gone = ready->revents != 0 && !answer(*client);
      if (gone) remove(*client);
      client = gone ? clients_.erase(client) : std::next(client);
    }
    if (descriptors[1].revents != 0) accept_client();
    if (descriptors[0].revents != 0) return;
  }
}

void Driver::accept_client() {
  File socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!socket) weft::throw_errno("accepting a process");
  ucred peer{};
  socklen_t size = sizeof peer;
  getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  // An abstract socket has no permissions of its own.
  if (peer.uid != geteuid() && getenv(kSocketVariable)[0] == '@') return;
  clients_.push_back({.socket = std::move(socket), .process = peer.pid});
}

// False when the process has gone.
bool Driver::answer(Client& client) {
  Command command;
  int given = -1;
  if (!receive_message(client.socket.get(), &command, sizeof command, given)) return false;
  Call call{client, File(given)};
  try {
    std::visit([&](const auto& alternative) { handle(call, alternative); }, command);
  } catch (const weft::Error& error) {
    call.reply.error = error.code();
  } catch (const std::out_of_range&) {
    call.reply.error = EINVAL;  // an object of another context
  }
  if (std::holds_alternative<Doorbell>(command) || client.awaits_quiet) return true;
  return send_message(client.socket.get(), &call.reply, sizeof call.reply, call.returned.get());
}

void Driver::remove(Client& client) {
  if (client.port == nullptr) return;
  for (auto& [object, pair] : client.queue_pairs) {
    network_.cancel_work(pair, false);
    client.port->queue_pairs.erase(pair.number);
  }
  for (const uint32_t number : client.handles) release_handle(*client.port, number);
  client.port->clients.erase(&client);
}

void Driver::handle(Call& call, const Hello& command) {
  try {
    call.client.settings =
        parse_settings(variables_ + command.variables.data(), call.client.process);
    call.reply.settings = call.client.settings;
  } catch (const weft::Error& error) {
    network_.report_misuse(call.client.process, error.what());
    throw;
  }
}

void Driver::handle(Call& call, const OpenDevice& command) {
  Client& client = call.client;
  require(command.index < client.settings.devices, ENODEV);
  client.port = &network_.port(gid_of(client.settings.host, command.index));
  client.port->clients.insert(&client);
  ++network_.counters.opened_contexts;
  client.events = std::move(call.given);
  fcntl(client.events.get(), F_SETFL, O_NONBLOCK);
  client.pins = PinnedPages::take(client.process, command.pin_ring, command.pin_ring_layout);
  call.reply.number = client.pins ? 1 : 0;
}

void Driver::handle(Call& call, const QueryPort&) {
  call.reply.number = call.client.port->up ? 1 : 0;
}

void Driver::handle(Call& call, const CreateDomain&) {
  call.reply.object = ++last_object_;
}

void Driver::handle(Call& call, const RegisterRegion& command) {
  Client& client = call.client;
  call.reply.object = ++last_object_;
  client.regions.try_emplace(last_object_, command, client.process, client.pins.get(), call.given);
  ++network_.counters.registrations;
  if (call.given) ++network_.counters.dmabuf_registrations;
  if (command.pin_slot != kNotPinned) ++network_.counters.pinned_registrations;
}

void Driver::handle(Call& call, const DeregisterRegion& command) {
  require(call.client.regions.erase(command.key) == 1, EINVAL);
}

void Driver::handle(Call& call, const CreateHandle& command) {
  Client& client = call.client;
  Port& port = *client.port;
  require(network_.knows(command.gid), EINVAL);
  uint32_t number = port.handle_for(command.gid, command.domain);
  if (number == kUnknownHandle) {
    require(port.handles.size() < client.settings.max_address_handles, ENOMEM);
    number = lowest_free_number(port.handles);
    port.handles[number] = {command.gid, client.settings.handles_span_domains ? 0 : command.domain};
  }
  ++port.handles[number].users;
  client.handles.insert(number);
  call.reply.number = number;
}

void Driver::handle(Call& call, const DestroyHandle& command) {
  require(!call.client.handles.extract(command.number).empty(), EINVAL);
  release_handle(*call.client.port, command.number);
}

void Driver::handle(Call& call, const CreateCompletionQueue& command) {
  auto ring = share_memory<CompletionRing>(call.returned, CompletionRing::size(command.depth));
  ring->depth = command.depth;
  call.reply.object = ++last_object_;
  call.client.completion_queues[last_object_] = {std::move(ring), std::move(call.given)};
}

void Driver::handle(Call& call, const DestroyCompletionQueue& command) {
  require(call.client.completion_queues.erase(command.object) == 1, EINVAL);
}

void Driver::handle(Call& call, const CreateQueuePair& command) {
  Client& client = call.client;
  Port& port = *client.port;
  require(client.completion_queues.contains(command.send_completions) &&
              client.completion_queues.contains(command.receive_completions),
          EINVAL);
  require(port.queue_pairs.size() < client.settings.max_queue_pairs, ENOMEM);
  auto queues = share_memory<WorkQueues>(
      call.returned, WorkQueues::size(command.send_depth, command.receive_depth));
  queues->send_depth = command.send_depth;
  queues->receive_depth = command.receive_depth;
  const uint32_t object = call.reply.object = ++last_object_;
  const uint32_t number = call.reply.number = lowest_free_number(port.queue_pairs);
  const std::mt19937_64 random((seed_ << 20) + port.queue_pairs_made++);
  port.queue_pairs[number] =
      &(client.queue_pairs[object] = {&client, object, number, command, std::move(queues), random});
}

void Driver::handle(Call& call, const ModifyQueuePair& command) {
  QueuePair& pair = call.client.queue_pairs.at(command.object);
  if (command.state == IBV_QPS_ERR || command.state == IBV_QPS_RESET) {
    network_.cancel_work(pair, command.state == IBV_QPS_ERR);
  }
  pair.state = command.state;
  pair.qkey = command.qkey;
  pair.rnr_retry = command.rnr_retry;
}

void Driver::handle(Call& call, const DestroyQueuePair& command) {
  QueuePair& pair = call.client.queue_pairs.at(command.object);
  network_.cancel_work(pair, false);
  call.client.port->queue_pairs.erase(pair.number);
  call.client.queue_pairs.erase(command.object);
}

void Driver::handle(Call& call, const Doorbell&) {
  for (auto& [object, pair] : call.client.queue_pairs) network_.take_work(pair);
}

void Driver::handle(Call& call, const SetPort& command) {
  require(command.index < call.client.settings.devices, ENODEV);
  network_.set_port(network_.port(gid_of(call.client.settings.host, command.index)), command.up);
}

void Driver::handle(Call& call, const RaiseEvent& command) {
  require(command.index < call.client.settings.devices, ENODEV);
  Network::raise(network_.port(gid_of(call.client.settings.host, command.index)), command.event);
}

void Driver::handle(Call& call, const ReadCounters&) {
  efa_model_counters& counters = call.reply.counters = network_.counters;
  for (const Client& client : clients_) {
    if (client.port != nullptr) ++counters.contexts;
    counters.queue_pairs += client.queue_pairs.size();
    counters.address_handles += client.handles.size();
    counters.regions += client.regions.size();
  }
}

void Driver::handle(Call& call, const Settle&) {
  for (Client& client : clients_) {
    for (auto& [object, pair] : client.queue_pairs) network_.take_work(pair);
  }
  call.client.awaits_quiet = true;
}

void Driver::handle(Call& call, const ReportMisuse& command) {
  network_.report_misuse(call.client.process, command.text.data());
}

void Driver::handle(Call& call, const TakeMisuses&) {
  call.reply.number = std::exchange(network_.misuses, 0);
}

}  // namespace efa_model
