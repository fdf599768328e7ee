// The receiving side of streams. am_protocol.hpp has the protocol.
#pragma once

#include <tsl/robin_map.h>

#include <functional>
#include <map>
#include <optional>

#include <weft/context.hpp>

#include "client/context/exception_queue.hpp"
#include "client/context/frame_io.hpp"

namespace weft::client {

class AmReceiver {
 public:
  using Handler = std::function<void(const Message&)>;

  AmReceiver(const OpenDomain& domain, uint64_t transport, Duration peer_timeout, FrameIo& frames,
             RouteTable& routes, ExceptionQueue& exceptions)
      : transport_(transport),
        delivery_proves_life_(domain.is_weft()),
        peer_timeout_(peer_timeout),
        frames_(frames),
        routes_(routes),
        exceptions_(exceptions) {}

  void set_handler(HandlerId id, Handler handler);
  size_t handled() const { return handled_; }

  void on_frame(const AmHeader& header, ConstBytes payload);

  // Called once for all the frames of a poll.
  void send_confirmations() {
    while (RxStream* stream = to_confirm_.pop_front()) answer(*stream, AmOpcode::kConfirm);
  }
  void confirm_everything();

  // Ends the streams of removed peers, those with no hello, and those of dead senders that hold
  // memory. Afterwards no stream refers to a route that was removed before the call.
  void sweep(Duration elapsed);

  // The provider has finished with that stream's kPing. `error` is 0 or positive.
  void ping_sent(uint64_t id, int error);

 private:
  struct RxStream : ListNode<> {
    uint64_t id = 0;
    PeerRoute* route = nullptr;  // from the hello on
    uint32_t next = 0;
    uint32_t confirmed = 0;
    uint32_t wanted = 0;
    std::optional<uint32_t> stuck_at;  // where the last probe found frames missing
    bool holds_sender = false;         // no handler has seen the sender yet
    bool pinged = false;               // a kPing awaits its completion
    uint32_t next_at_sweep = 0;
    Duration stalled{};

    // Receives may complete in another order than they were matched in.
    std::map<uint32_t, std::vector<std::byte>> early;

    std::unique_ptr<std::byte[]> joined;  // null within a message that did not fit
    size_t joined_size = 0;
    size_t missing = 0;
  };

  RxStream* find(uint64_t id);
  RxStream& find_or_add(uint64_t id);
  void on_numbered(RxStream& stream, const AmHeader& header, ConstBytes payload);
  void keep_early(RxStream& stream, const AmHeader& header, ConstBytes payload);
  void consume(RxStream& stream, const AmHeader& header, ConstBytes payload);
  void join(RxStream& stream, const AmHeader& header, ConstBytes payload);
  void deliver(RxStream& stream, HandlerId id, ConstBytes data);
  void on_hello(const AmHeader& header, ConstBytes payload);
  void on_probe(const AmHeader& header, ConstBytes address);
  void find_sender(RxStream& stream, ConstBytes address);
  void reveal_sender(RxStream& stream);
  bool abandoned(RxStream& stream, Duration elapsed);
  void confirm_soon(RxStream& stream);
  void answer(RxStream& stream, AmOpcode kind);
  void end(RxStream& stream, std::optional<AmOpcode> final_answer);

  uint64_t transport_;  // this transport's id
  bool delivery_proves_life_;
  Duration peer_timeout_;
  FrameIo& frames_;
  RouteTable& routes_;
  ExceptionQueue& exceptions_;
  size_t handled_ = 0;
  std::vector<std::unique_ptr<Handler>> handlers_;
  const Handler* running_ = nullptr;
  std::unique_ptr<Handler> replaced_while_running_;
  tsl::robin_map<uint64_t, std::unique_ptr<RxStream>> streams_;
  RxStream* latest_ = nullptr;
  List<RxStream> to_confirm_;
};

}  // namespace weft::client
