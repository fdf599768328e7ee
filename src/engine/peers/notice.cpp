#include "engine/peers/notice.hpp"

namespace weft::engine {
namespace {

class OutboundNotice final : public Transfer {
 public:
  OutboundNotice(Peer& peer, ConstBytes body) : Transfer(peer) {
    copy_bytes(body_.resize(body.size()).data(), body.data(), body.size());
    peer.attach(*this);
  }

  bool transmit() override {
    const Bytes room = peer().reserve(sizeof(wire::FrameHeader) + body_.bytes().size(), 0);
    if (room.empty()) return false;
    std::byte* rest = store(room.data(), peer().next_header(wire::Opcode::kNotice));
    copy_bytes(rest, body_.bytes().data(), body_.bytes().size());
    peer().commit(room.size());
    return true;
  }
  void on_transmitted() override { destroy(); }
  bool outlives_close() const override { return true; }
  void abort(const Failure& /*failure*/) override { destroy(); }

 private:
  memory::ScratchBuffer body_;
};

}  // namespace

void queue_notice(Peer& peer, ConstBytes body) {
  peer.send_operation(Transfer::make<OutboundNotice>(peer, body));
}

}  // namespace weft::engine
