// List writes: how their bytes are copied, and which messages overtake or follow them.
#include <gtest/gtest.h>

#include <random>

#include "engine/bare_engine.hpp"

namespace weft::engine {
namespace {

// Its remote buffers point to the lists themselves.
class EngineWithLists final : public BareEngine {
 public:
  ~EngineWithLists() override { end_session(); }

  bool exposes = true;
  bool copies = true;
  link::CopyMethod method = link::CopyMethod::kHalves;
  int exposed_lists = 0;
  size_t copied = 0;

 private:
  wire::RemoteBuffer expose_buffer(ConstBytes /*memory*/, link::CopyRole role,
                                   memory::RegionId /*region*/) override {
    if (role == link::CopyRole::kSink) return {};
    ++exposed_lists;
    return {.key = 1};
  }
  wire::RemoteBuffer expose_list(Pieces pieces, link::CopyRole /*role*/) override {
    if (!exposes) return {};
    ++exposed_lists;
    return {reinterpret_cast<uintptr_t>(pieces.data()), pieces.size()};
  }
  void unexpose_buffer(const wire::RemoteBuffer& /*buffer*/) override { --exposed_lists; }
  link::CopyMethod choose_copy_method(const wire::RemoteBuffer& /*source*/, ConstBytes /*sink*/,
                                      bool /*rma_write*/) override {
    return method;
  }
  link::CopyStatus read_list(const wire::RemoteBuffer& from, const link::ListRange& into,
                             uint32_t /*ticket*/) override {
    return copy(into.pieces, pieces_of(from), into);
  }
  link::CopyStatus write_list(const wire::RemoteBuffer& to, const link::ListRange& from) override {
    return copy(pieces_of(to), from.pieces, from);
  }

  static Pieces pieces_of(const wire::RemoteBuffer& list) {
    return {reinterpret_cast<const iovec*>(list.address), list.key};
  }

  link::CopyStatus copy(Pieces to, Pieces from, const link::ListRange& range) {
    if (!copies) return link::CopyStatus::kFailed;
    Frame bytes(range.size);
    memory::gather(from, range.offset, bytes);
    memory::scatter(to, range.offset, bytes);
    copied += range.size;
    return link::CopyStatus::kDone;
  }
};

class ListWrites : public testing::Test {
 protected:
  static constexpr size_t kLists = 3;
  static constexpr size_t kPage = 3001;
  static constexpr size_t kPages = kLists * kMaxListPieces;
  static constexpr uint64_t kKey = 7;

  ListWrites() {
    std::mt19937 random(1);
    for (std::byte& byte : source) byte = static_cast<std::byte>(random());
    target.expose(region, sink, kKey, FI_REMOTE_WRITE);
  }

  static size_t place_of(size_t page) { return (kPages - 1 - page) * kPage; }

  void write_lists(const std::vector<size_t>& lengths = std::vector(kLists, kMaxListPieces)) {
    size_t page = 0;
    for (const size_t length : lengths) {
      auto list = std::make_unique<WriteList>(kKey);
      for (size_t i = 0; i < length; ++i, ++page)
        list->add({&source[page * kPage], kPage}, place_of(page));
      queue_list_write(initiator.peer, std::move(list), &source[page * kPage - 1]);
    }
  }

  void take_offers() {
    for (const Frame& frame : std::exchange(initiator.outgoing, {})) target.take(frame);
  }

  size_t landed_pages() const {
    size_t count = 0;
    for (size_t page = 0; page < kPages; ++page)
      count += std::memcmp(&sink[place_of(page)], &source[page * kPage], kPage) == 0 ? 1 : 0;
    return count;
  }

  void send_message(uint64_t flags = 0) {
    target.receive(note, 0);
    initiator.send(note, 0, flags);
  }

  // Until none are left. Returns how many pages had landed when each message arrived.
  std::vector<size_t> exchange_frames() {
    std::vector<size_t> landed;
    initiator.capacity = SIZE_MAX;
    do {
      for (const Frame& frame : std::exchange(initiator.outgoing, {})) {
        target.take(frame);
        if (target.completions.entries.size() > landed.size()) landed.push_back(landed_pages());
      }
      target.peer.transmit();
      landed.resize(target.completions.entries.size(), landed_pages());
      for (const Frame& frame : std::exchange(target.outgoing, {})) initiator.take(frame);
      initiator.peer.transmit();
    } while (!initiator.outgoing.empty());
    return landed;
  }

  // The same, and then everything must have ended.
  std::vector<size_t> deliver() {
    std::vector<size_t> landed = exchange_frames();
    EXPECT_TRUE(initiator.peer.transfers().empty() && target.peer.transfers().empty());
    EXPECT_EQ(initiator.exposed_lists + target.exposed_lists, 0);
    return landed;
  }

  void expect_success() {
    write_lists();
    deliver();
    EXPECT_EQ(initiator.completions.entries.size(), kLists);
    EXPECT_EQ(landed_pages(), kPages);
  }

  Frame source = Frame(kPages * kPage);
  Frame sink = Frame(kPages * kPage);
  Frame note = Frame(8);
  RmaRegion region;
  EngineWithLists initiator;
  EngineWithLists target;
};

TEST_F(ListWrites, EachSideCopiesItsHalf) {
  expect_success();
  EXPECT_EQ(initiator.copied + target.copied, source.size());
  EXPECT_GT(std::min(initiator.copied, target.copied), source.size() * 2 / 5);
}

TEST_F(ListWrites, FramesTakeOverFromCopiesThatFail) {
  initiator.copies = target.copies = false;
  expect_success();
}

TEST_F(ListWrites, FramesGoToASinkThatCannotExposeItsList) {
  target.exposes = false;
  expect_success();
  EXPECT_EQ(initiator.copied + target.copied, 0);
}

TEST_F(ListWrites, ARegionThatClosesMeanwhileFailsThem) {
  target.method = link::CopyMethod::kFrames;
  write_lists();
  initiator.peer.transmit();
  take_offers();
  target.target.revoke(region);
  deliver();
  EXPECT_EQ(initiator.completions.failures.size(), kLists);
  EXPECT_EQ(landed_pages(), 0);
}

TEST_F(ListWrites, AMessageOvertakesThemUnlessItOrAnEarlierOneMayNot) {
  write_lists();
  send_message();
  send_message(kFollowsWrites);
  send_message();
  const std::vector<size_t> landed = deliver();
  ASSERT_EQ(landed.size(), 3);
  EXPECT_LT(landed[0], kMaxListPieces);
  EXPECT_EQ(landed[1], kPages);
}

TEST_F(ListWrites, AMessageThatFollowsThemNeedsNoAnswerFromTheTarget) {
  target.method = link::CopyMethod::kSinkReads;
  write_lists({kMaxListPieces, 1, kMaxListPieces, kMaxListPieces - 3, 2});
  send_message(kFollowsWrites | FI_INJECT);
  take_offers();
  target.peer.transmit();
  EXPECT_EQ(target.completions.entries.size(), 1);
  EXPECT_EQ(landed_pages(), kPages);
  deliver();
  EXPECT_EQ(initiator.completions.entries.size(), 6);
}

TEST_F(ListWrites, AMessageThatFollowsThemWaitsForTheFirstIfThatLandsLast) {
  target.method = link::CopyMethod::kFrames;
  write_lists();
  send_message(kFollowsWrites | FI_INJECT);
  target.take(initiator.outgoing.front());
  initiator.outgoing.erase(initiator.outgoing.begin());
  target.method = link::CopyMethod::kSinkReads;
  take_offers();
  target.peer.transmit();
  EXPECT_EQ(landed_pages(), kPages - kMaxListPieces);
  EXPECT_TRUE(target.completions.entries.empty());
  EXPECT_EQ(deliver(), std::vector{kPages});
}

TEST_F(ListWrites, AMessageThatHasFollowedThemIsDroppedIfTheyAre) {
  write_lists();
  send_message(kFollowsWrites | FI_INJECT);
  take_offers();
  initiator.shared.begin_closing();
  initiator.peer.begin_close();
  exchange_frames();
  target.peer.abort_transfers({});
  EXPECT_TRUE(target.completions.entries.empty());
}

class PlainWrite : public ListWrites {
 protected:
  void write_and_send() {
    const iovec whole{source.data(), source.size()};
    const wire::RemoteRange range{0, source.size(), kKey};
    RmaRequest request{{{&whole, 1}, source.size(), FI_RMA | FI_WRITE | FI_COMPLETION}};
    request.opcode = wire::Opcode::kWrite;
    request.ranges = {&range, 1};
    queue_rma(initiator.peer, request);
    send_message();
  }
};

TEST_F(PlainWrite, AShortMessageLeavesRightBehindItAndArrivesAfterIt) {
  write_and_send();
  EXPECT_EQ(initiator.outgoing.size(), 2);
  take_offers();
  EXPECT_TRUE(target.completions.entries.empty());
  deliver();
  EXPECT_EQ(target.completions.entries.size(), 1);
  EXPECT_EQ(sink, source);
}

TEST_F(PlainWrite, AShortMessageBehindItIsCompleteWithItsReply) {
  write_and_send();
  take_offers();
  for (const Frame& frame : std::exchange(target.outgoing, {})) initiator.take(frame);
  initiator.peer.transmit();
  take_offers();
  for (const Frame& frame : target.outgoing) initiator.take(frame);
  EXPECT_FALSE(initiator.peer.abort_transfers({FI_ECONNRESET, "the target has closed"}));
  EXPECT_EQ(initiator.completions.entries.size(), 2);
  EXPECT_TRUE(initiator.completions.failures.empty());
}

TEST_F(PlainWrite, ASecondMessageToKeepIsAViolation) {
  write_and_send();
  Frame again = initiator.outgoing.back();
  auto header = load<wire::FrameHeader>(again.data());
  ++header.number;
  store(again.data(), header);
  take_offers();
  EXPECT_THROW(target.take(again), wire::Violation);
}

TEST_F(PlainWrite, AShortMessageBehindItSurvivesACloseThatDropsIt) {
  write_and_send();
  take_offers();
  initiator.shared.begin_closing();
  initiator.peer.begin_close();
  initiator.peer.transmit();
  take_offers();
  EXPECT_EQ(target.completions.failures.size(), 1) << "the loss of the write comes first";
  target.completions.entries = {};
  target.receive(note, 0);
  EXPECT_EQ(target.completions.entries.size(), 1);
}

TEST_F(ListWrites, AFencedMessageWaitsForThem) {
  write_lists();
  send_message(FI_FENCE);
  EXPECT_EQ(deliver(), std::vector{kPages});
}

TEST_F(ListWrites, ACloseThatDropsThemDropsTheMessageThatFollows) {
  write_lists();
  send_message(kFollowsWrites | FI_INJECT);
  initiator.outgoing.clear();
  initiator.shared.begin_closing();
  initiator.peer.begin_close();
  initiator.peer.transmit();
  EXPECT_TRUE(initiator.outgoing.empty());
}

TEST_F(ListWrites, AMessageThatIsThrottledDoesNotHoldUpThoseItOvertook) {
  write_lists();
  initiator.capacity = 0;
  send_message();
  send_message();
  initiator.peer.on_throttle(static_cast<uint64_t>(wire::Throttle::kNoMessages));
  exchange_frames();
  EXPECT_EQ(landed_pages(), kPages);
  initiator.peer.on_throttle(static_cast<uint64_t>(wire::Throttle::kAnything));
  EXPECT_EQ(deliver().size(), 2);
}

TEST_F(ListWrites, AFewMessagesWaitOnlyForThePayloadThatIsLeaving) {
  initiator.exposes = false;
  initiator.capacity = 2;
  write_lists();
  for (int i = 0; i < 100; ++i) send_message();
  const std::vector<size_t> landed = deliver();
  ASSERT_EQ(landed.size(), 100);
  EXPECT_EQ(landed[1], kMaxListPieces);
  EXPECT_EQ(landed.back(), kPages);
}

}  // namespace
}  // namespace weft::engine
