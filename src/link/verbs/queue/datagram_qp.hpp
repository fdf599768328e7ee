// A context's SRD or UD queue pair, with its completion queue and its registered buffers.
//
// Each buffer has one request. A send's is written in place, queued by `send`, and posted with the
// others by `flush`. It is the caller's until `release`, which follows its completion.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "link/verbs/device/device.hpp"
#include "link/verbs/queue/completion_queue.hpp"

namespace weft::link::verbs {

struct Destination {
  ibv_ah* handle = nullptr;
  uint32_t queue_pair = 0;
  uint32_t qkey = 0;
};

// One read or write.
struct CopyRequest {
  uint64_t id;
  bool write;
  ibv_sge local;
  uint64_t remote_address;
  uint32_t remote_key;
};

struct Letter {
  std::byte* bytes;
  uint32_t index;
  uint32_t size = 0;
  Destination to;
  uint32_t mark = 0;       // travels as immediate data, unless it is zero
  void* sender = nullptr;  // the caller's
  HandleRef handle;        // set it unless the handle is sure to outlive the request
};

// A random one that needs no privilege.
uint32_t make_qkey();

class Mailbox {
 public:
  enum class Service : uint8_t { kSrd, kUd };

  // Throws Error.
  Mailbox(Device& device, Poller& poller, Service service, uint32_t qkey);

  const wire::Address& address() const { return address_; }
  CompletionQueue& completions() { return completions_; }

  size_t free_letters() const { return free_count_; }
  bool idle() const { return free_count_ == letters_.size(); }
  std::span<Letter> letters() { return letters_; }

  // The one that `send` will take. There must be a free one.
  Letter& next_letter() const { return *free_[free_count_ - 1]; }

  Letter& send(const Destination& to, size_t size, uint32_t mark) {
    Letter& letter = *free_[--free_count_];
    letter.size = static_cast<uint32_t>(size);
    letter.to = to;
    letter.mark = mark;
    queued_[queued_count_++] = &letter;
    return letter;
  }

  // A request that the driver refuses completes as kNotPosted.
  void flush() {
    if (queued_count_ != 0) post_queued();
  }

  Letter& letter_of(const ibv_wc& completion) { return letters_[index_of(completion)]; }
  void release(Letter& letter) {
    letter.sender = nullptr;
    if (letter.handle) letter.handle.reset();
    free_[free_count_++] = &letter;
  }

  // On SRD. Returns 0 or an errno.
  int post(const CopyRequest& copy, const Destination& to);

  // With the route header, on UD. Good until the next `restock`.
  ConstBytes take_arrival(const ibv_wc& completion) {
    ibv_recv_wr& request = receives_[index_of(completion)].request;
    request.next = std::exchange(spent_, &request);
    ++spent_count_;
    return {reinterpret_cast<const std::byte*>(request.sg_list->addr), completion.byte_len};
  }

  // Posts the receive buffers again, once there are enough to be worth a doorbell.
  void restock() {
    if (spent_count_ >= kRestock && (!stopped_ || restart())) post_receives();
  }

  // A failed send stops a UD queue pair's later ones, until this is called.
  void resume_sending();

  // For a receive that was flushed. Soft-RoCE does that to a UD queue pair whose send finds no
  // route. Once every request is back, `restock` starts it again, with the same number.
  void take_flushed(const ibv_wc& completion);
  bool stopped() const { return stopped_; }

  // Why it is of no more use, for good. Null while it is.
  const char* breakage() const {
    return breakage_.empty() ? device_.events().failure() : breakage_.c_str();
  }
  void break_down(std::string reason) {
    if (breakage_.empty()) breakage_ = std::move(reason);
  }

 private:
  static constexpr size_t kRestock = 16;

  struct Receive {
    ibv_recv_wr request;
    ibv_sge buffer;
  };

  void create(Device& device, Service service);
  void start(const Device& device, Service service, uint32_t qkey);
  [[gnu::cold]] bool restart();
  void post_queued();
  void post_queued_plainly();
  int post_receives();

  Device& device_;
  DeviceEvents::Watch events_;
  std::string breakage_;
  bool stopped_ = false;
  bool has_stopped_ = false;  // ever
  PinnedPool pool_;
  CompletionQueue completions_;
  std::vector<Letter> letters_;
  std::vector<Letter*> free_;  // the last to come back is the likeliest to be in the cache
  size_t free_count_ = 0;
  std::vector<Letter*> queued_;
  size_t queued_count_ = 0;
  std::vector<Receive> receives_;
  ibv_recv_wr* spent_ = nullptr;
  size_t spent_count_ = 0;
  size_t inline_size_ = 0;
  Owned<ibv_qp> pair_;             // goes before the memory and the handles that it uses
  ibv_qp_ex* extended_ = nullptr;  // on EFA
  wire::Address address_;
};

}  // namespace weft::link::verbs
