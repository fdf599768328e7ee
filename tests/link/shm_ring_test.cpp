#include <gtest/gtest.h>

#include <deque>
#include <memory>
#include <random>

#include "link/shm/ring.hpp"

namespace weft::link::shm {
namespace {

using Kind = RecordHeader::Kind;

class ShmRing : public testing::Test {
 protected:
  // The next frame. It stays valid until the writer runs again.
  std::optional<ConstBytes> read() {
    while (reader.readable()) {
      const RecordHeader header = reader.peek();
      const ConstBytes body = reader.body();
      reader.pass(header.kind == Kind::kSkip ? body.size() : header.size);
      reader.release();
      if (header.kind != Kind::kSkip) return body.first(header.size);
    }
    return std::nullopt;
  }

  std::unique_ptr<Ring> ring = std::make_unique<Ring>();
  RingWriter writer{*ring};
  RingReader reader{*ring};
};

TEST_F(ShmRing, KeepsFramesWholeAndInOrderOverManyLaps) {
  std::mt19937 random(1);
  std::deque<std::vector<std::byte>> unread;
  size_t refusals = 0;
  for (int step = 0; step < 20000; ++step) {
    // Spells of mostly writing and mostly reading, so that it is both full and empty.
    if (random() % 10 < (step / 500 % 2 == 0 ? 8U : 2U)) {
      const size_t least = 1 + random() % 1000;
      const Bytes room = writer.reserve(least, least + random() % 3000);
      refusals += room.empty() ? 1 : 0;
      if (room.empty()) continue;
      ASSERT_GE(room.size(), least);
      std::memset(room.data(), step, room.size());
      unread.emplace_back(room.begin(), room.end());
      writer.publish(Kind::kInline, room.size(), room.size());
    } else if (const auto frame = read()) {
      ASSERT_TRUE(std::equal(frame->begin(), frame->end(), unread.at(0).begin(), unread[0].end()));
      unread.pop_front();
    } else {
      ASSERT_TRUE(unread.empty());
    }
  }
  EXPECT_GT(refusals, 0U);
}

TEST_F(ShmRing, AnOldPayloadCannotPassForAHeader) {
  const Bytes room = writer.reserve(100, 100);
  const RecordHeader forged{stamp_at(kRingSize + kCacheLine), 1, Kind::kInline};
  store(&room[kCacheLine - sizeof forged], forged);
  writer.publish(Kind::kInline, 100, 100);
  while (writer.position() < kRingSize + kCacheLine) {
    ASSERT_TRUE(read());
    ASSERT_FALSE(writer.reserve(1, 1).empty());
    writer.publish(Kind::kInline, 1, 1);
  }
  EXPECT_TRUE(read());
  EXPECT_FALSE(read());
}

}  // namespace
}  // namespace weft::link::shm
