#pragma once

#include <vector>

#include "link/link.hpp"

namespace weft::link::self {

// How a context reaches itself: a channel whose frames come back to it at the next poll.
class SelfLink final : public Link, private Channel {
 public:
  SelfLink(Host& host, const wire::Name& name);

  Channel* connect(const wire::Name& peer, const wire::SessionState& state,
                   Duration timeout) override;
  bool poll() override;
  void run_timers(Time /*now*/) override {}
  Time prepare_to_sleep(Time now) override;

 private:
  // Frames, each after its size.
  struct Batch {
    std::vector<std::byte> bytes;
    size_t used = 0;
  };

  Bytes reserve(size_t least, size_t most) override;
  void commit(size_t size) override;
  void push() override {}
  void verify() override {}
  bool drained() const override { return filling_.used == 0; }
  void for_each_unacknowledged(const std::function<void(ConstBytes)>& /*visit*/) override {}
  void close(CloseCause cause, const wire::FinalState& final_state) override;

  Host& host_;
  const wire::Name name_;
  Batch filling_;
  Batch delivering_;
  std::optional<wire::SessionState> connect_state_;  // from connect until the next poll
  bool open_ = false;
  bool owes_writable_ = false;
};

}  // namespace weft::link::self
