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

class Inbox {
 public:
  using Handler = std::function<void(const Message&)>;

  // What handlers throw is added to `thrown`.
  Inbox(const Domain& domain, uint64_t transport, Duration peer_timeout, Courier& courier,
        Routes& routes, Thrown& thrown)
      : transport_(transport),
        delivery_proves_life_(domain.is_weft()),
        peer_timeout_(peer_timeout),
        courier_(courier),
        routes_(routes),
        thrown_(thrown) {}

  void set_handler(HandlerId id, Handler handler);
  size_t handled() const { return handled_; }

  void take(const FrameHeader& header, ConstBytes payload);

  // Called once for all the frames of a poll.
  void send_confirmations() {
    while (Inflow* flow = owing_.pop_front()) answer(*flow, FrameKind::kConfirm);
  }
  void confirm_everything();

  // Ends the streams of removed peers, those with no hello, and those of dead senders that hold
  // memory. Afterwards no stream refers to a route that was removed before the call.
  void sweep(Duration elapsed);

  // The provider has finished with that stream's kPing. `error` is 0 or positive.
  void ping_sent(uint64_t stream, int error);

 private:
  struct Inflow : ListNode<> {
    uint64_t id = 0;
    Route* route = nullptr;  // from the hello on
    uint32_t next = 0;
    uint32_t confirmed = 0;
    uint32_t wanted = 0;
    std::optional<uint32_t> stuck_at;  // where the last probe found frames missing
    bool visiting = false;             // no handler has seen the sender yet
    bool pinged = false;               // a kPing awaits its completion
    uint32_t next_at_sweep = 0;
    Duration stalled{};

    // Receives may complete in another order than they were matched in.
    std::map<uint32_t, std::vector<std::byte>> early;

    std::unique_ptr<std::byte[]> joined;  // null within a message that did not fit
    size_t joined_size = 0;
    size_t missing = 0;
  };

  Inflow* find(uint64_t stream);
  Inflow& find_or_add(uint64_t stream);
  void take_numbered(Inflow& flow, const FrameHeader& header, ConstBytes payload);
  void keep_early(Inflow& flow, const FrameHeader& header, ConstBytes payload);
  void consume(Inflow& flow, const FrameHeader& header, ConstBytes payload);
  void join(Inflow& flow, const FrameHeader& header, ConstBytes payload);
  void deliver(Inflow& flow, HandlerId id, ConstBytes data);
  void take_greeting(const FrameHeader& header, ConstBytes payload);
  void take_probe(const FrameHeader& header, ConstBytes address);
  void find_sender(Inflow& flow, ConstBytes address);
  void introduce(Inflow& flow);
  bool abandoned(Inflow& flow, Duration elapsed);
  void owe(Inflow& flow);
  void answer(Inflow& flow, FrameKind kind);
  void end(Inflow& flow, std::optional<FrameKind> last_word);

  uint64_t transport_;  // this transport's id
  bool delivery_proves_life_;
  Duration peer_timeout_;
  Courier& courier_;
  Routes& routes_;
  Thrown& thrown_;
  size_t handled_ = 0;
  std::vector<std::unique_ptr<Handler>> handlers_;
  const Handler* running_ = nullptr;
  std::unique_ptr<Handler> replaced_while_running_;
  tsl::robin_map<uint64_t, std::unique_ptr<Inflow>> flows_;
  Inflow* latest_ = nullptr;
  List<Inflow> owing_;
};

}  // namespace weft::client
