// The RC queue pairs that carry reads and writes on InfiniBand and RoCE.
//
// Each serves one direction of one channel: the side that copies has an initiator, and its peer a
// target. So two sides that begin at once have nothing to settle.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/list.hpp"
#include "link/verbs/queue/datagram_qp.hpp"
#include "link/verbs/statistics.hpp"
#include "wire/packet.hpp"

namespace weft::link::verbs {

class RcPair;

class PairOwner {
 public:
  // Destroys the pair and returns true, unless it is in use.
  virtual bool give_up(RcPair& pair) = 0;

 protected:
  ~PairOwner() = default;
};

// Those of one context, which are few because each takes room in the device's cache.
class RcPairs {
 public:
  RcPairs(Device& device, CompletionQueue& completions, Statistics& statistics, size_t limit)
      : device_(device), completions_(completions), statistics_(statistics), limit_(limit) {}

  // Evicts the least recently used if need be. Null if all are in use. Throws Error.
  std::unique_ptr<RcPair> make(PairOwner& owner, uint32_t serial);

 private:
  friend RcPair;

  bool evict_one();

  Device& device_;
  CompletionQueue& completions_;
  Statistics& statistics_;
  size_t limit_;
  size_t count_ = 0;
  List<RcPair> by_use_;  // the least recent first
};

class RcPair : public ListNode<> {
 public:
  RcPair(RcPairs& pairs, PairOwner& owner, uint32_t serial);
  ~RcPair() { --pairs_.count_; }

  uint32_t serial() const { return serial_; }
  bool joined() const { return joined_; }
  void touch();

  // What the other end needs to know of this one.
  void describe(wire::Pairing& into) const;

  // Throws Error.
  void join(const wire::Address& peer, const wire::Pairing& other, bool initiator);

  int post(const CopyRequest& copy);

 private:
  friend RcPairs;

  RcPairs& pairs_;
  PairOwner& owner_;
  uint32_t serial_;
  uint32_t first_packet_;
  bool joined_ = false;
  Owned<ibv_qp> pair_;
};

}  // namespace weft::link::verbs
