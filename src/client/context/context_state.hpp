// The implementation of Context. context_state.cpp starts requests; progress.cpp completes them.
#pragma once

#include <rdma/fi_eq.h>

#include <weft/transport.hpp>

#include "client/context/am_receiver.hpp"
#include "client/context/am_sender.hpp"
#include "client/context/rma_io.hpp"

namespace weft::client {

class ContextState final : public Context {
 public:
  static constexpr Duration kForever = Duration::max();

  ContextState(const OpenDomain& domain, size_t index, const Options& options,
               std::vector<std::byte> address, PeerRegistry& peers, Registrar& registrar);

  static ContextState& of(Context& context) { return static_cast<ContextState&>(context); }

  // Posts the receives. From then on, the endpoint must be closed before this is destroyed.
  void open();

  // Sends the last confirmations, for a bounded time. No handler or callback runs any more.
  void linger() noexcept;

  ConstBytes own_address() const { return address_; }

  Request start_put(const RemoteRegion& to, size_t offset, const ConstBuffer& source);
  Request start_get(const RemoteRegion& from, size_t offset, const Buffer& destination);
  Request start_atomic(RequestType type, const RemoteRegion& region, size_t offset, size_t size,
                       uint64_t value, uint64_t expected);
  Request start_send(Peer to, HandlerId id, const ConstBuffer& data);
  void start_post(Peer to, HandlerId id, const ConstBuffer& data);
  void set_handler(HandlerId id, AmReceiver::Handler handler);
  bool room_toward(Peer peer);

  // These return how many handlers and callbacks ran. Only they and await_all() rethrow what
  // those threw: any other wait would unwind a caller whose buffer is still in use.
  size_t poll();
  size_t poll_for(Duration timeout);

  // These return false when the time is up.
  bool await(const RequestState& request, Duration timeout);
  bool await_all(Duration timeout);
  bool await_all(Peer peer, Duration timeout);

  // These progress, but rethrow nothing.
  void advance() { step(0); }
  void advance_for(Duration timeout);
  void rethrow() { exceptions_.rethrow_oldest(); }

  bool dispatching() const { return dispatching_; }
  void check_not_dispatching() const;

 private:
  static constexpr size_t kBatch = 32;

  void check_access(const RemoteRegion& region, size_t offset, size_t size, Access needed) const;
  RequestState& start_transfer(RequestType type, const RemoteRegion& region, size_t offset,
                               const ConstBuffer& local);
  MrRef register_local(const ConstBuffer& local, uint64_t right, bool& on_device);
  RequestState& start_message(RequestType type, Peer to, HandlerId id, const ConstBuffer& data);
  PeerRoute& route_with_room(Peer peer);
  PeerRoute& await_room(Peer peer);

  size_t dispatched() const { return receiver_.handled() + callbacks_run_; }
  template <class Done>
  bool wait(Duration timeout, Done done);
  bool step(int sleep_ms);
  void on_completion(const fi_cq_msg_entry& entry);
  void on_error();
  void frame_sent(FrameBuffer& buffer, int error);
  void retry_backlog();
  void run_timers();
  void check_routes(Time now);
  void check_route(PeerRoute& route, Duration elapsed, bool any_posted);

  const OpenDomain& domain_;
  fid_cq* queue_;
  size_t index_;
  bool one_sided_;
  bool two_sided_;
  size_t queue_depth_;
  Duration peer_timeout_;
  std::vector<std::byte> address_;
  Registrar& registrar_;
  bool plain_buffers_;  // the provider needs to know nothing about local memory

  bool dispatching_ = false;
  size_t callbacks_run_ = 0;
  size_t steps_until_clock_ = 1;
  Time last_clock_;
  Time last_check_;
  Time next_check_;
  ExceptionQueue exceptions_;

  // Read from the queue, and handled up to `handled_entries_`.
  std::array<fi_cq_msg_entry, kBatch> entries_{};
  size_t read_entries_ = 0;
  size_t handled_entries_ = 0;

  RouteTable routes_;
  std::unique_ptr<RequestPool, RequestPool::Close> requests_;
  RmaIo rma_;
  FrameIo frames_;
  AmSender sender_;
  AmReceiver receiver_;
};

}  // namespace weft::client
