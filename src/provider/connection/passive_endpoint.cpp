#include "provider/connection/passive_endpoint.hpp"

#include "base/error.hpp"
#include "provider/info/info.hpp"
#include "provider/workers/options.hpp"

namespace weft::provider {

Reception::Reception(Fabric& fabric, const fi_info& info)
    : domain(fabric, info, locate_domain(fabric, info), nullptr), station(domain, info, 1) {}

void Invitation::answer(const Notice& notice) const {
  engine::Worker& worker = reception->station.worker(0);
  const engine::ControlLock locked(worker.lock());
  worker.send_notice(client, bytes_of(notice));
}

constinit fi_ops_ep PassiveEndpoint::ops_{.size = sizeof(fi_ops_ep),
                                          .cancel = kUnsupported,
                                          .getopt = kSlot<&PassiveEndpoint::get_option>,
                                          .setopt = Refusal<FI_ENOPROTOOPT>(),
                                          .tx_ctx = kUnsupported,
                                          .rx_ctx = kUnsupported,
                                          .rx_size_left = kUnsupported,
                                          .tx_size_left = kUnsupported};

constinit fi_ops_cm PassiveEndpoint::connection_ops_{.size = sizeof(fi_ops_cm),
                                                     .setname = kSlot<&PassiveEndpoint::set_name>,
                                                     .getname = kSlot<&PassiveEndpoint::get_name>,
                                                     .getpeer = kUnsupported,
                                                     .connect = kUnsupported,
                                                     .listen = kSlot<&PassiveEndpoint::listen>,
                                                     .accept = kUnsupported,
                                                     .reject = kSlot<&PassiveEndpoint::reject>,
                                                     .shutdown = kUnsupported,
                                                     .join = kUnsupported};

PassiveEndpoint::PassiveEndpoint(Fabric& fabric, const fi_info& info, void* context)
    : Object(FI_CLASS_PEP, context),
      info_(copy_info(&info)),
      reception_(std::make_shared<Reception>(fabric, info)),
      address_(reception_->station.address()) {
  ops = &ops_;
  cm = &connection_ops_;
}

PassiveEndpoint::~PassiveEndpoint() {
  if (!listening_) return;
  guard([this] {
    engine::Worker& worker = reception_->station.worker(0);
    const engine::ControlLock locked(worker.lock());
    worker.set_listener(nullptr);
    for (const ConnectionRequest& request : requests_) {
      worker.send_notice(request.client, bytes_of(Notice::make(Notice::Type::kReject, nullptr, 0)));
    }
  });
  events_->forget(fid);
}

int PassiveEndpoint::bind(struct fid* other, uint64_t /*flags*/) {
  EventQueue* events = EventQueue::from(other);
  if (events == nullptr || events_) return -FI_EINVAL;
  events_ = Ref(events);
  return 0;
}

int PassiveEndpoint::control(int command, void* argument) {
  if (command != FI_BACKLOG) return -FI_ENOSYS;
  if (argument == nullptr || load<int>(argument) < 1) return -FI_EINVAL;
  const std::lock_guard lock(mutex_);
  backlog_ = static_cast<size_t>(load<int>(argument));
  return 0;
}

int PassiveEndpoint::listen() {
  if (!events_) return -FI_ENOEQ;
  if (!reception_) return -FI_EOPBADSTATE;
  if (!std::exchange(listening_, true)) reception_->station.worker(0).set_listener(this);
  reception_->station.start();
  return 0;
}

void PassiveEndpoint::on_notice(const wire::Name& peer, ConstBytes bytes) {
  const Notice notice = Notice::parse(bytes);
  if (notice.type != Notice::Type::kRequest) wire::violation("an answer to a passive endpoint");
  const std::lock_guard lock(mutex_);
  if (requests_.size() >= backlog_) {
    return reception_->station.worker(0).send_notice(
        peer, bytes_of(Notice::make(Notice::Type::kReject, nullptr, 0)));
  }
  InfoPointer info = copy_info(info_.get());
  set_address(info->src_addr, info->src_addrlen, address_);
  set_address(info->dest_addr, info->dest_addrlen, peer.address);
  info->handle = &requests_.emplace_back(*this, peer).fid;
  events_->post_connection(FI_CONNREQ, fid, notice.data(), std::move(info));
}

Invitation PassiveEndpoint::take(const ConnectionRequest& request) {
  Invitation invitation{reception_, request.client};
  const std::lock_guard lock(mutex_);
  requests_.remove_if([&](const ConnectionRequest& other) { return &other == &request; });
  return invitation;
}

int PassiveEndpoint::reject(struct fid* handle, const void* data, size_t size) {
  const Notice answer = Notice::make(Notice::Type::kReject, data, size);
  const auto* request = LiveHandle::exists(handle) ? ConnectionRequest::from(handle) : nullptr;
  if (request == nullptr || &request->listener != this) {
    throw Error(FI_EINVAL, "fi_reject: that is not one of this endpoint's open requests");
  }
  take(*request).answer(answer);
  return 0;
}

wire::Address PassiveEndpoint::give_up_address() {
  if (listening_ || !reception_) {
    throw Error(FI_EOPBADSTATE, "that passive endpoint's address is in use");
  }
  reception_.reset();
  return address_;
}

int PassiveEndpoint::get_name(void* address, size_t* size) {
  return report_address(address_, address, size);
}

int PassiveEndpoint::set_name(void* address, size_t size) {
  if (!reception_) return -FI_EOPBADSTATE;
  const int status = reception_->station.set_name(address, size);
  address_ = reception_->station.address();
  return status;
}

int PassiveEndpoint::get_option(int level, int name, void* value, size_t* size) {
  return provider::get_option(FI_EP_MSG, {}, engine::Receives::kDefaultMultiReceiveMinimum, level,
                              name, value, size);
}

}  // namespace weft::provider
