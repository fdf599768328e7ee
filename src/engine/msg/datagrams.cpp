#include "engine/msg/datagrams.hpp"

#include "base/error.hpp"
#include "base/log.hpp"

namespace weft::engine {

DatagramIo::DatagramIo(PeerTable& peers, Inbox& inbox, Poller& poller,
                       const link::LinkOptions& options, size_t prefix, links::LinkList& links)
    : peers_(peers), inbox_(inbox), prefix_(prefix) {
  Receiver& receiver = *this;
  auto link = links::open_datagram_link(poller, receiver, options, prefix);
  link_ = link.get();
  links.push_back(std::move(link));
}

int DatagramIo::send(Peer& peer, const OpRequest& request) {
  if ((request.flags & (FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)) != 0) {
    throw Error(FI_EOPNOTSUPP, "a datagram carries no CQ data, and its delivery is never known");
  }
  if (request.size < prefix_) throw Error(FI_EINVAL, "a datagram shorter than msg_prefix_size");
  if (request.size - prefix_ > UINT16_MAX) throw Error(FI_EMSGSIZE, "too long for a datagram");
  memory::SegmentList<kMaxSegments> payload;
  memory::for_each_piece(request.buffer, prefix_, request.size - prefix_,
                         [&](Bytes piece, size_t /*done*/) {
                           payload.add({piece.data(), piece.size()});
                         });
  memory::ScratchBuffer fetched;
  if (memory::on_device(payload.segments())) {
    memory::gather(payload.segments(), 0, fetched.resize(payload.size()));
    payload = decltype(payload)(fetched.segments());
  }
  const int error = link_->send(peer.name().address, payload.segments());
  if (error == 0) {
    peer.traffic().link = link_->traits().name;
    peer.traffic().sent.add(request.size);
    peer.shared().router().succeed({.context = request.context, .flags = FI_MSG | FI_SEND},
                                   (request.flags & FI_COMPLETION) != 0);
  } else if (error != EAGAIN) {
    log::warn("a datagram of {} bytes to {}: {}", payload.size(), peer.name().text(),
              errno_text(error));
  }
  return -error;
}

void DatagramIo::on_datagram(const wire::Address& source, ConstBytes bytes) {
  Peer& sender = peers_.find(wire::Name{source});
  sender.traffic().link = link_->traits().name;
  inbox_.on_datagram(sender, bytes);
}

}  // namespace weft::engine
