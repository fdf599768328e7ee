// The sending side of streams. am_protocol.hpp has the protocol.
#pragma once

#include <tsl/robin_map.h>

#include "client/context/frame_io.hpp"
#include "client/context/request_state.hpp"

namespace weft::client {

class AmSender {
 public:
  AmSender(const OpenDomain& domain, ConstBytes own_address, FrameIo& frames, RequestPool& requests,
           RouteTable& routes);

  void start(RequestState& message);
  void retry(PeerRoute& route);

  // Ask peers to confirm now, without waiting for later messages.
  void ask_to_confirm(PeerRoute& route);
  void ask_all_to_confirm();

  void on_answer(const AmHeader& header);

  // The provider has finished with a frame of that stream. `error` is 0 or positive.
  void frame_sent(uint64_t stream, int error);

  // Asks a silent peer for a sign of life, which also makes the provider notice a dead one.
  void probe(PeerRoute& route);

  // Fails the route's messages. The next one opens a new stream.
  void fail_all(PeerRoute& route, Code code, std::string_view reason);

  // Ends the stream of a route that has no messages.
  void close(PeerRoute& route);

 private:
  // Sends what fits. True once the whole message has gone, and is among the sent messages.
  bool advance(RequestState& message);
  bool send_hello(PeerRoute& route);
  ConstBytes hello_for(const PeerRoute& route);
  bool send_parts(RequestState& message);
  bool send_numbered(PeerRoute& route, AmOpcode kind, const RequestState* message,
                     ConstBytes payload, bool is_last);
  void restart(PeerRoute& route);
  void forget_stream(PeerRoute& route);

  std::vector<std::byte> hello_;  // the payload of kHello and kProbe
  size_t largest_payload_;
  bool delivery_proves_life_;
  FrameIo& frames_;
  RequestPool& requests_;
  RouteTable& routes_;
  tsl::robin_map<uint64_t, PeerRoute*> streams_;
  List<PeerRoute, SendingRoute> sending_;  // every route that has messages, and some that had
};

}  // namespace weft::client
