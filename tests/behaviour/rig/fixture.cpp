#include "behaviour/rig/fixture.hpp"

namespace weft::behaviour {

void Fixture::SetUp() {
  select_link(kDefaultLinks);
}

void Fixture::TearDown() {
  nodes_.clear();
  Buffer::release_all();
}

void Fixture::open(const Options& options) {
  a = &add(options);
  b = current_link().self ? a : &add(options);
  // So that no case passes because every index happens to be 0.
  a->insert(a->address());
  b->insert(b->address());
  to_b = a->insert(b->address());
  to_a = b->insert(a->address());
}

Node& Fixture::add(const Options& options) {
  return nodes_.emplace_back(options);
}

void Fixture::drop(const Node& node) {
  nodes_.remove_if([&](const Node& other) { return &other == &node; });
}

void Fixture::flush() {
  ASSERT_TRUE(delivers(*a, to_b, *b, 0));
}

void LinkFixture::SetUp() {
  select_link(GetParam());
}

}  // namespace weft::behaviour
