// Everything behind one endpoint, or one context of a scalable endpoint: links, peers and queues.
//
// Callers hold a DataPathLock or a ControlLock for every call that does not say otherwise.
// States: made -> started -> closing (drains for a bounded time) -> closed.
#pragma once

#include <atomic>
#include <functional>

#include "engine/msg/datagrams.hpp"
#include "engine/msg/send.hpp"
#include "engine/peers/closer.hpp"
#include "engine/peers/connector.hpp"
#include "engine/progress/biased_lock.hpp"
#include "engine/progress/dispatcher.hpp"
#include "engine/progress/progress_thread.hpp"
#include "engine/progress/trim_timer.hpp"
#include "engine/progress/watchdog.hpp"
#include "engine/rma/initiator.hpp"
#include "engine/stats/stats_server.hpp"

namespace weft::engine {

class Worker final : private link::Host, private ProgressThread::Client {
 public:
  class DataPathLock {
   public:
    explicit DataPathLock(Worker& worker) : worker_(worker) {
      if (worker.lock_.lock()) [[unlikely]]
        worker.on_caller_back();
    }
    DataPathLock(const DataPathLock&) = delete;
    DataPathLock& operator=(const DataPathLock&) = delete;
    ~DataPathLock() { worker_.lock_.unlock(); }

   private:
    Worker& worker_;
  };

  // Makes the connections of an FI_EP_MSG endpoint. Called under the worker's lock.
  class ConnectionHandler {
   public:
    // After kNotYet the peer asks again.
    enum class Admission : uint8_t { kYes, kNotYet, kNo };

    virtual Admission admits(const wire::Name& peer) = 0;
    virtual void on_notice(const wire::Name& peer, ConstBytes body) = 0;
    virtual void on_loss(const wire::Name& peer, const Failure& failure) = 0;

   protected:
    ~ConnectionHandler() = default;
  };

  struct Options {
    link::LinkOptions links;
    bool one_caller_at_a_time = false;
    fi_ep_type type = FI_EP_RDM;
    size_t datagram_prefix = 0;
    std::function<links::Listening(link::Host&, const link::LinkOptions&, links::LinkList&)>
        open_links = links::open_links;
  };

  // Binds the address. Peers are answered from `start` on. Throws Error.
  Worker(const Options& options, const RegionTable& regions);
  ~Worker();

  // One worker for each of `count` contexts that share `address`. Port 0 takes any. Throws Error.
  static std::vector<std::unique_ptr<Worker>> open_contexts(Options options,
                                                            const RegionTable& regions,
                                                            wire::Address address, size_t count);

  // These seven need no lock.
  void set_brief_sleep(bool sleeps) { watchdog_.set_brief_sleep(sleeps); }
  BiasedLock& lock() { return lock_; }
  const wire::Name& name() const { return name_; }
  wire::Contact contact() const { return {name_.address, fallback_}; }
  int wait_fd() const { return poller_.fd(); }  // readable when progress is due
  void start(ProgressThread& thread);
  // Only before `start`.
  void close_forbidden_links(const link::LinkOptions& options) {
    links::close_forbidden(options, links_);
  }

  uint64_t rdma_bytes() const;

  CompletionRouter& router() { return shared_.router(); }
  PeerTable& peers() { return peers_; }
  Receives& receives() { return inbox_.receives(); }
  RmaTarget& target() { return target_; }
  LossReporter& losses() { return losses_; }
  void allow_peer_to_peer(bool allowed) { shared_.allow_peer_to_peer(allowed); }
  void promise_orders(uint64_t orders) { shared_.promise_orders(orders); }

  // These return 0 or a negative libfabric error. -FI_EAGAIN leaves no trace.
  int send(fi_addr_t address, const OpRequest& request) {
    Peer* peer = peers_.find(address);
    if (peer != nullptr && try_short_send(*peer, request)) [[likely]]
      return 0;
    return send_slow(peer, address, request);
  }
  // True if the message has left, or else nothing is done. There is no completion, so the caller
  // needs no state for it.
  bool try_send(fi_addr_t address, const OpRequest& request) {
    Peer* peer = peers_.find_known(address);
    return peer != nullptr && try_write_message(*peer, request);
  }

  int rma(fi_addr_t address, const RmaRequest& request) {
    Peer* peer = peers_.find(address);
    if (peer != nullptr && try_short_rma(*peer, request)) [[likely]]
      return 0;
    return rma_slow(peer, address, request);
  }
  int write_list(fi_addr_t address, std::unique_ptr<WriteList> list, void* context) {
    Peer* peer = peers_.find(address);
    const int refusal = admit(peer, address);
    if (refusal == 0) queue_list_write(*peer, std::move(list), context);
    return refusal;
  }
  int receive(fi_addr_t address, const OpRequest& request, uint64_t ignore) {
    return try_receive(address, request, ignore) ? 0 : receive_slow(address, request, ignore);
  }

  // False, with nothing done, unless it is an ordinary receive from a peer that is known.
  bool try_receive(fi_addr_t address, const OpRequest& request, uint64_t ignore) {
    Peer* source = peers_.find_known(address);
    const bool ordinary = (request.flags & (FI_PEEK | FI_CLAIM)) == 0 && !shared_.closing() &&
                          (source == nullptr ? address == FI_ADDR_UNSPEC : !source->died());
    if (ordinary) [[likely]]
      inbox_.post(request, source, ignore);
    return ordinary;
  }

  // Cancels one operation with this context, on the side or sides of FI_SEND and FI_RECV.
  bool cancel(void* context, uint64_t sides) {
    const bool receiving = (sides & FI_RECV) != 0;
    return (receiving && receives().cancel(context)) ||
           ((sides & FI_SEND) != 0 && shared_.operations().cancel(context)) ||
           (receiving && shared_.matched_receives().cancel(context));
  }

  // FI_PEEK with no completion and no progress. A `claim` sets the message aside for the FI_CLAIM
  // receive that has it as its context.
  std::optional<Envelope> probe(fi_addr_t address, uint64_t tag, uint64_t ignore, void* claim);

  // Drops every tagged message that waits for a receive, and fits.
  void discard(uint64_t tag, uint64_t ignore);

  // For FI_EP_MSG connections.
  void connect_to(const wire::Name& peer);
  void send_notice(const wire::Name& peer, ConstBytes body);
  void disconnect(const wire::Name& peer);
  void set_connection_handler(ConnectionHandler* handler) { handler_ = handler; }

  // Moves what can be moved without waiting. True if anything did.
  bool progress() {
    holding_ = false;
    bool moved = false;
    {
      const InLink in_link(shared_);
      if (--polls_until_timers_ <= 0) [[unlikely]]
        moved = run_timers();
      for (const auto& link : links_) {
        if (!link->busy()) continue;
        if (moved) link->on_other_traffic();
        moved |= link->poll();
      }
    }
    if (moved) polls_until_timers_ -= kWeightOfBusyPoll;
    if (shared_.backlog().empty()) [[likely]]
      return moved;
    transmit_backlog();
    return true;
  }

  // Whether a link holds frames back until the next progress.
  bool holding() const { return holding_; }

  // Makes new work show on wait_fd, and returns when progress is next due without any.
  Time next_deadline();

  // The same, and the deadline shows on wait_fd too. False if there is work already.
  bool prepare_to_sleep();

  // A caller is about to sleep on wait_fd. Another thread's poll would undo the preparation, so
  // from now on the progress thread takes over sooner when polls stop.
  void expect_sleepers() { watchdog_.always_hurry(!lock_.biased()); }

  // For a scalable context whose receive side is not enabled: what would be reported there waits.
  void keep_inbound_entries();
  void release_inbound_entries();

  // One half of a scalable context is closing: lets go of the caller's buffers for FI_SEND or
  // FI_RECV. A connection that is still using one is drained, and then ended.
  void close_direction(uint64_t direction, Time deadline);

  // Delivers the operations whose buffers the caller has got back. The deadline starts a Linger.
  void drain(Time deadline);

  // The same, and then closes every connection. Unfinished operations end without completions.
  void drain_and_close(CloseCause cause, Time deadline);

  // For a worker that closes after others: its periods begin now, and it stays open.
  void await_turn_to_close(Time deadline);

  // The steps of drain_and_close, for a caller that does not block. The second follows each
  // progress, until it returns true.
  void begin_close(CloseCause cause, Time deadline);
  bool close_finished() { return closer_.finished(); }

 private:
  // A poll that moves data can take 1,000 times as long as an empty poll, so it counts for more
  // toward the next timer check.
  static constexpr int kWeightOfBusyPoll = 64;

  std::optional<wire::SessionState> on_connect_request(link::Link& link, link::Channel& channel,
                                                       const wire::Name& name,
                                                       const wire::SessionState& state) override;
  void on_connected(link::Channel& channel, const wire::SessionState& state) override;
  void on_connect_abandoned(const wire::Name& name, const wire::SessionState& state,
                            bool authenticated) override;
  void on_stalled(link::Channel& channel, std::string_view trouble) override;
  void on_silent(link::Channel& channel) override;
  void on_writable(link::Channel& channel) override;
  void on_frame(link::Channel& channel, ConstBytes frame) override;
  void on_copied(link::Channel& channel, uint32_t ticket, bool done) override;
  void on_closed(link::Channel& channel, const CloseInfo& info) override;
  void on_holding(link::Held held) override;
  Poller& poller() override { return poller_; }

  Pass progress_in_background() override;
  bool taken_over() const override { return taken_over_.load(); }
  bool try_announce_exit(Time deadline) override;
  bool try_close_at_exit(Time deadline) override;

  int send_slow(Peer* peer, fi_addr_t address, const OpRequest& request);
  int rma_slow(Peer* peer, fi_addr_t address, const RmaRequest& request);
  int receive_slow(fi_addr_t source, const OpRequest& request, uint64_t ignore);
  int admit(Peer* peer, fi_addr_t address, uint64_t flags = 0);
  void on_notice(Peer& peer, ConstBytes body);
  bool on_loss(Peer& peer, CloseCause cause, const Failure& failure);
  template <class Step>
  void guarded(Peer& peer, Step step);
  [[gnu::cold, gnu::noinline]] void on_exception(Peer& peer);
  [[gnu::cold]] void on_caller_back();
  void catch_up();
  [[gnu::noinline]] bool progress_quietly() noexcept;
  bool run_timers();
  size_t memory_in_use();
  void transmit_backlog();
  void progress_until(Time deadline, const Closer::Condition& done);

  BiasedLock lock_;
  WorkerState shared_;
  PeerTable peers_;
  Inbox inbox_;
  RmaTarget target_;
  LossReporter losses_{shared_, std::bind_front(&Receives::report_loss, &inbox_.receives())};
  Dispatcher dispatcher_;
  Poller poller_;
  TimerFd timer_;
  TrimTimer trim_timer_;
  links::LinkList links_;
  Connector connector_;
  StatsServer stats_{shared_, peers_, inbox_, links_, poller_};
  std::optional<DatagramIo> datagrams_;
  wire::Name name_;
  wire::Address fallback_;
  Closer closer_;

  ConnectionHandler* handler_ = nullptr;
  bool holding_ = false;
  int polls_until_timers_ = 1;
  int timer_period_ = 1;
  Time timers_ran_at_;

  // The progress thread reads the watchdog's descriptor and the two flags without the lock.
  ProgressThread* progress_thread_ = nullptr;
  Watchdog watchdog_;
  std::atomic<bool> taken_over_ = false;  // no caller has come since the thread's last pass
  std::atomic<bool> overdue_ = false;     // the thread has left work to the next caller
};

}  // namespace weft::engine
