#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "link/packet/packet_channel.hpp"
#include "link/verbs/resources.hpp"

namespace weft::link::verbs {

// What a channel of either kind gains by running on an RDMA device: a route, windows and copies.
template <class Base>
class VerbsChannel : public Base, protected CopyPath {
 public:
  wire::RemoteBuffer expose_buffer(ConstBytes memory, CopyRole role) override {
    return copies().expose_buffer(memory, role);
  }
  void unexpose_buffer(const wire::RemoteBuffer& window) final {
    if (copies_) copies_->unexpose_buffer(window);
  }
  void revoke_buffers() final {
    if (copies_) copies_->revoke();
  }

  // Reading saves the trip of a grant, so only an RMA write is written. A GPU always reads, since
  // its own side must know when the bytes have come.
  CopyMethod choose_copy_method(const wire::RemoteBuffer& /*source*/, ConstBytes sink,
                                bool rma_write) final {
    const Capabilities& can = link_.device->can();
    if (rma_write && can.writes && !memory::device::is_marked(sink.data()))
      return CopyMethod::kSourceWrites;
    return can.reads ? CopyMethod::kSinkReads : CopyMethod::kFrames;
  }

  CopyStatus read(const wire::RemoteBuffer& from, Bytes into, uint32_t ticket) final {
    return copies().start(false, from, into, ticket);
  }
  CopyStatus write(const wire::RemoteBuffer& to, ConstBytes from, uint32_t ticket) final {
    return copies().start(true, to, from, ticket);
  }

 protected:
  VerbsChannel(packet::PacketShared& shared, Equipment& verbs, uint64_t id)
      : Base(shared, id), link_(verbs) {}

  // What is sent from outside a callback would otherwise wait for the next poll.
  void flush_unless_running() {
    if (!this->shared_.in_callback) link_.mailbox.flush();
  }

  void set_destination(const wire::Address& context) override { route_ = link_.route_to(context); }
  void serve_soon() final { this->schedule(); }

  std::string last_error_text() const final {
    if (last_error_) return link_.device->explain(*last_error_);
    return link_.device->port_error();
  }
  void note_error(const ibv_wc& completion) { last_error_ = std::make_unique<ibv_wc>(completion); }

  // The host may close the channel from a callback, which destroys the copies.
  void serve_copies() {
    if (copies_) copies_->advance();
    while (copies_ && copies_->has_news()) {
      const auto [ticket, done] = copies_->take_news();
      this->shared_.host.on_copied(*this, ticket, done);
    }
    if (copies_ && !copies_->copying() && !copies_->has_windows()) copies_.reset();
  }

  Equipment& link_;
  Route route_;
  std::unique_ptr<Copies> copies_;  // only while there are windows or copies

 private:
  Copies& copies() {
    CopyPath& path = *this;
    if (!copies_) copies_ = std::make_unique<Copies>(link_.copy_slots, path, route_.handle);
    return *copies_;
  }

  std::unique_ptr<ibv_wc> last_error_;
};

}  // namespace weft::link::verbs
