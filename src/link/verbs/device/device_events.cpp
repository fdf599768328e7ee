#include "link/verbs/device/device_events.hpp"

#include <fcntl.h>

#include <cerrno>
#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"

namespace weft::link::verbs {
namespace {

// Null for the events that are not worth a warning.
const char* port_event_text(ibv_event_type event) {
  switch (event) {
    case IBV_EVENT_PORT_ERR:
      return "has gone down";
    case IBV_EVENT_PORT_ACTIVE:
      return "has come up";
    case IBV_EVENT_LID_CHANGE:
      return "has a new LID, which the addresses of open endpoints lack";
    default:
      return nullptr;
  }
}

}  // namespace

DeviceEvents::DeviceEvents(ibv_context* context, uint8_t port)
    : context_(context), port_(port), descriptor_(context->async_fd) {
  if (fcntl(context->async_fd, F_SETFL, O_NONBLOCK) != 0) throw_errno("setting up device events");
}

// A queue pair's errors also show as completions, and are dealt with there.
void DeviceEvents::take_one() {
  ibv_async_event event{};
  errno = 0;
  if (library().get_async_event(context_, &event) != 0) {
    if (errno != EAGAIN && errno != EINTR) failure_ = "the device has been removed";
    return;
  }
  library().ack_async_event(&event);
  if (event.event_type == IBV_EVENT_DEVICE_FATAL) {
    failure_ = "the device has reported a fatal error";
  } else if (event.event_type == IBV_EVENT_CQ_ERR) {
    failure_ = "the device has reported that a completion queue is broken";
  } else if (const char* text = port_event_text(event.event_type)) {
    if (event.element.port_num != port_) return;
    log::warn("verbs: port {} of {} {}", port_, context_->device->name, text);
  }
}

DeviceEvents::Watch::Watch(DeviceEvents& events, Poller& poller)
    : events_(events), poller_(&poller) {
  poller.add(events.context_->async_fd, this);
}

void DeviceEvents::Watch::on_ready(uint32_t /*ready*/) {
  if (events_.failure() == nullptr) events_.take_one();
  // The descriptor of a device that has gone is readable for ever.
  if (events_.failure() != nullptr) stop();
}

void DeviceEvents::Watch::stop() {
  if (poller_ == nullptr || fork_generation_.inherited()) return;
  std::exchange(poller_, nullptr)->remove(events_.context_->async_fd, this);
}

}  // namespace weft::link::verbs
