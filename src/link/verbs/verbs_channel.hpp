#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "link/packet/packet_channel.hpp"
#include "link/verbs/resources.hpp"

namespace weft::link::verbs {

// Adds RDMA reads and writes to an SRD or UD channel.
template <class Base>
class VerbsChannel : public Base, protected RdmaPath {
 public:
  wire::RemoteBuffer expose_buffer(ConstBytes memory, CopyRole role,
                                   memory::RegionId region) override {
    return rdma().expose_buffer(memory, role, region);
  }
  void unexpose_buffer(const wire::RemoteBuffer& buffer) final {
    if (rdma_) rdma_->unexpose_buffer(buffer);
  }
  void revoke_buffers() final {
    if (rdma_) rdma_->revoke();
  }

  // Reading saves the trip of a CTS, so only an RMA write is written. A GPU always reads, since its
  // own side must know when the bytes have come.
  CopyMethod choose_copy_method(const wire::RemoteBuffer& /*source*/, ConstBytes sink,
                                bool rma_write) final {
    const Capabilities& caps = verbs_.device->caps();
    if (rma_write && caps.writes && !memory::device::is_tagged(sink.data()))
      return CopyMethod::kSourceWrites;
    return caps.reads ? CopyMethod::kSinkReads : CopyMethod::kFrames;
  }

  CopyStatus read(const wire::RemoteBuffer& from, Bytes into, uint32_t ticket,
                  memory::RegionId region) final {
    return rdma().start(false, from, into, ticket, region);
  }
  CopyStatus write(const wire::RemoteBuffer& to, ConstBytes from, uint32_t ticket,
                   memory::RegionId region) final {
    return rdma().start(true, to, from, ticket, region);
  }

 protected:
  VerbsChannel(packet::PacketShared& shared, VerbsResources& verbs, uint64_t id)
      : Base(shared, id), verbs_(verbs) {}

  // What is sent from outside a callback would otherwise wait for the next poll.
  void flush_unless_running() {
    if (!this->shared_.in_callback) verbs_.qp.flush();
  }

  void set_destination(const wire::Address& context) override { remote_ = verbs_.resolve(context); }
  void serve_soon() final { this->schedule(); }

  std::string last_error_text() const final {
    if (last_error_) return verbs_.device->explain(*last_error_);
    return verbs_.device->port_error();
  }
  void note_error(const ibv_wc& completion) { last_error_ = std::make_unique<ibv_wc>(completion); }

  // The engine may close the channel from a callback, which destroys the copies.
  void serve_rdma() {
    if (rdma_) rdma_->advance();
    while (rdma_ && rdma_->has_finished()) {
      const auto [ticket, done] = rdma_->take_finished();
      this->shared_.host.on_copied(*this, ticket, done);
    }
    if (rdma_ && !rdma_->copying() && !rdma_->has_exposed()) rdma_.reset();
  }

  VerbsResources& verbs_;
  RemoteQp remote_;
  std::unique_ptr<RdmaQueue> rdma_;  // only while buffers are exposed or copies under way

 private:
  RdmaQueue& rdma() {
    RdmaPath& path = *this;
    if (!rdma_) rdma_ = std::make_unique<RdmaQueue>(verbs_.rdma_slots, path, remote_.handle);
    return *rdma_;
  }

  std::unique_ptr<ibv_wc> last_error_;
};

}  // namespace weft::link::verbs
