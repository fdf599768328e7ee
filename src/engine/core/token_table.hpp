// Finds a transfer by its token, which is also its place in the table, so nothing is searched.
//
// Tokens count up, so one comes round again only long after any frame that named it. Those whose
// place is taken are skipped, and the table is at most half full.
#pragma once

#include <vector>

#include "wire/frame.hpp"

namespace weft::engine {

class Transfer;

class TokenTable {
 public:
  // What `add` will return next. That call then cannot fail.
  wire::Token next() {
    if (2 * count_ >= slots_.size()) [[unlikely]]
      grow();
    while (next_ == 0 || slots_[place_of(next_)].token != 0) ++next_;
    return next_;
  }

  wire::Token add(Transfer& transfer) {
    const wire::Token token = next();
    slots_[place_of(token)] = {token, &transfer};
    ++count_;
    ++next_;
    return token;
  }

  void remove(wire::Token token) {
    slots_[place_of(token)] = {};
    --count_;
  }

  // Null for any token that is not in use.
  Transfer* find(wire::Token token) const {
    const Slot& slot = slots_[place_of(token)];
    return slot.token == token ? slot.transfer : nullptr;
  }

 private:
  struct Slot {
    wire::Token token = 0;
    Transfer* transfer = nullptr;
  };

  size_t place_of(wire::Token token) const { return token & (slots_.size() - 1); }

  // Tokens that had different places still do in a table of twice the size.
  [[gnu::noinline]] void grow() {
    std::vector<Slot> old(2 * slots_.size());
    old.swap(slots_);
    for (const Slot& slot : old) {
      if (slot.token != 0) slots_[place_of(slot.token)] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);  // a power of two
  size_t count_ = 0;
  wire::Token next_ = 1;
};

}  // namespace weft::engine
