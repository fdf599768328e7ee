// The sending side of streams. am_protocol.hpp has the protocol.
#pragma once

#include <tsl/robin_map.h>

#include "client/context/frame_io.hpp"
#include "client/context/operation.hpp"

namespace weft::client {

class Outbox {
 public:
  Outbox(const Domain& domain, ConstBytes own_address, Courier& courier, Operations& operations,
         Routes& routes);

  void start(Operation& message);
  void retry(Route& route);

  // Have peers confirm now what they would otherwise confirm only with later messages.
  void hurry(Route& route);
  void hurry_all();

  void take_answer(const FrameHeader& header);

  // The provider has finished with a frame of that stream. `error` is 0 or positive.
  void frame_sent(uint64_t stream, int error);

  // Asks a silent peer for a sign of life, which also makes the provider notice a dead one.
  void probe(Route& route);

  // Fails the route's messages. The next one opens a new stream.
  void give_up(Route& route, Code code, std::string_view reason);

  // Ends the stream of a route that has no messages.
  void close(Route& route);

 private:
  // Sends what fits. True once the whole message has gone, and is among the sent messages.
  bool advance(Operation& message);
  bool greet(Route& route);
  ConstBytes greeting_for(const Route& route);
  bool send_parts(Operation& message);
  bool send_numbered(Route& route, FrameKind kind, const Operation* message, ConstBytes payload,
                     bool is_last);
  void restart(Route& route);
  void forget_stream(Route& route);

  std::vector<std::byte> greeting_;  // the payload of kHello and kProbe
  size_t largest_payload_;
  bool delivery_proves_life_;
  Courier& courier_;
  Operations& operations_;
  Routes& routes_;
  tsl::robin_map<uint64_t, Route*> streams_;
  List<Route, SendingRoute> sending_;  // every route that has messages, and some that had
};

}  // namespace weft::client
