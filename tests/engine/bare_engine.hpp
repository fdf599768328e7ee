// The engine's parts with one peer and no link: frames are collected, and handed in, by the test.
#pragma once

#include <vector>

#include "engine/msg/send.hpp"
#include "engine/progress/dispatcher.hpp"
#include "engine/rma/initiator.hpp"

namespace weft::engine {

using Frame = std::vector<std::byte>;

class BareEngine : protected link::Channel {
 public:
  explicit BareEngine(Settings settings = Settings::defaults()) : shared(std::move(settings)) {
    shared.router().bind(CompletionRouter::kOutbound | CompletionRouter::kInbound, completions);
    peer.use_channel(this, &kTraits);
    peer.session().begin(1, 1);
    peer.open();
    peer.transmit();
  }
  virtual ~BareEngine() { end_session(); }

  void end_session() {
    peer.drop_channel();
    peer.give_up_session();
    peer.abort_transfers({FI_ECONNRESET, "the test is over"});
  }

  void take(ConstBytes frame) { dispatcher.on_frame(peer, frame); }

  void expose(RmaRegion& region, Bytes memory, uint64_t key, uint64_t rights) {
    region.key = key;
    region.rights = rights;
    region.memory.add({memory.data(), memory.size()});
    regions.add(region);
  }

  void send(Bytes message, uint64_t tag, uint64_t flags = 0) {
    const iovec segment{message.data(), message.size()};
    const OpRequest request{{&segment, 1},
                            message.size(),
                            FI_TAGGED | FI_SEND | FI_COMPLETION | flags,
                            message.data(),
                            0,
                            tag};
    if (!try_short_send(peer, request)) queue_send(peer, request);
  }

  void receive(Bytes room, uint64_t tag, uint64_t ignore = 0, uint64_t flags = FI_TAGGED) {
    const iovec segment{room.data(), room.size()};
    inbox.post({{&segment, 1}, room.size(), FI_RECV | FI_COMPLETION | flags, room.data(), 0, tag},
               nullptr, ignore);
  }

  void access(wire::Opcode opcode, Bytes local, uint64_t address, uint64_t key) {
    const iovec segment{local.data(), local.size()};
    const wire::RemoteRange range{address, local.size(), key};
    const bool write = opcode == wire::Opcode::kWrite;
    RmaRequest request{
        {.flags = FI_RMA | FI_COMPLETION | (write ? FI_WRITE : FI_READ), .context = local.data()},
        opcode,
        {&range, 1}};
    (write ? request.buffer : request.result) = {&segment, 1};
    queue_rma(peer, request);
  }

  static constexpr link::LinkTraits kTraits{.name = "test", .eager_limit = 4 * kKiB};

  std::vector<Frame> outgoing;
  size_t capacity = SIZE_MAX;  // frames
  CompletionStream completions;
  RegionTable regions;
  WorkerState shared;
  PeerTable peers{shared};
  Inbox inbox{shared, peers, [](Peer&) { throw; }};
  RmaTarget target{shared, peers, regions, std::bind_front(&Inbox::on_message, &inbox)};
  LossReporter losses{shared, std::bind_front(&Receives::report_loss, &inbox.receives())};
  Dispatcher dispatcher{shared, inbox, target, losses, [](Peer&, ConstBytes) {}};
  Peer& peer = peers.find(wire::Name{});

 private:
  Bytes reserve(size_t /*least*/, size_t most) override {
    return Bytes(room_).first(outgoing.size() < capacity ? std::min(most, room_.size()) : 0);
  }
  void commit(size_t size) override { outgoing.emplace_back(room_.data(), room_.data() + size); }
  void push() override {}
  void verify() override {}
  bool drained() const override { return true; }
  void for_each_unacknowledged(const std::function<void(ConstBytes)>& /*visit*/) override {}
  void close(link::CloseCause /*cause*/, const wire::FinalState& /*final_state*/) override {}

  std::array<std::byte, link::kGuaranteedFrame> room_{};
};

}  // namespace weft::engine
