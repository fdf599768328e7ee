#include "link/verbs/resources.hpp"

namespace weft::link::verbs {
namespace {

// The contexts of an endpoint have one qkey, and differ in their queue pairs.
uint32_t qkey_for(const LinkOptions& options) {
  return options.context != 0 && options.context_ports ? options.context_ports->address.qkey
                                                       : make_qkey();
}

}  // namespace

Equipment::Equipment(Host& host, const LinkOptions& options, Mailbox::Service service)
    : device(options.device),
      copy_slots(*device, statistics),
      mailbox(*device, host.poller(), service, qkey_for(options)) {}

Route Equipment::route_to(const wire::Address& context) const {
  HandleRef handle = device->handles().get(context);
  const Destination destination{handle->handle.get(), context.queue_pair, context.qkey};
  return {std::move(handle), destination};
}

Letter* Equipment::send_signed(const Route& route, ConstBytes packet) {
  if (mailbox.free_letters() == 0) return nullptr;
  std::byte* bytes = mailbox.next_letter().bytes;
  copy_bytes(bytes, packet.data(), packet.size());
  store(bytes + packet.size(), mailbox.address());
  Letter& letter = mailbox.send(route.destination, packet.size() + sizeof(wire::Address), 0);
  letter.handle = route.handle;
  return &letter;
}

}  // namespace weft::link::verbs
