#include <gtest/gtest.h>
#include <sys/socket.h>

#include "link/shm/direct_copy.hpp"

namespace weft::link::shm {
namespace {

// Both ends are in this process, which may copy from itself like from any other.
class ShmDirectCopy : public testing::Test {
 protected:
  ShmDirectCopy() {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data());
    owner_socket = Descriptor::open([&] { return ends[0]; });
    user_socket = Descriptor::open([&] { return ends[1]; });
    owner = DirectCopy({&owners_guard, &owners_lists}, {&users_guard, &users_lists}, owner_socket);
    user = DirectCopy({&users_guard, &users_lists}, {&owners_guard, &owners_lists}, user_socket);
  }

  CmaGuard owners_guard{};
  CmaGuard users_guard{};
  ExposedLists owners_lists{};
  ExposedLists users_lists{};
  Descriptor owner_socket;
  Descriptor user_socket;
  DirectCopy owner;
  DirectCopy user;
  std::array<std::byte, 4> memory{};
  const std::array<std::byte, 4> ones{std::byte{1}, std::byte{1}, std::byte{1}, std::byte{1}};
};

TEST_F(ShmDirectCopy, AnExposedBufferWorksUntilItIsRevoked) {
  const wire::RemoteBuffer first = owner.expose_buffer(memory);
  owner.revoke_buffers();
  EXPECT_FALSE(user.write(first, ones));
  EXPECT_NE(memory, ones);

  const wire::RemoteBuffer second = owner.expose_buffer(memory);
  EXPECT_TRUE(user.write(second, ones));
  std::array<std::byte, 4> seen{};
  EXPECT_TRUE(user.read(second, seen));
  EXPECT_EQ(seen, ones);
}

TEST_F(ShmDirectCopy, RevokingDisarmsACopyThatWasStoppedJustBeforeItsCall) {
  for (SharedIovec& piece : owners_guard.pieces) {
    piece.address = owner.expose_buffer(memory).address;
    piece.size = memory.size();
  }
  owners_guard.copies = 1;
  user_socket.reset();  // only so that the wait for that copy is short
  owner.revoke_buffers();
  const iovec source{const_cast<std::byte*>(ones.data()), ones.size()};
  const auto* target = reinterpret_cast<const iovec*>(owners_guard.pieces.data());
  EXPECT_EQ(process_vm_writev(getpid(), &source, 1, target, kMaxListPieces, 0), 0);
}

TEST_F(ShmDirectCopy, ARangeOfAListIsCopiedWhereverItsPiecesEnd) {
  std::string theirs = "........";
  std::string own = "abcdefgh";
  const std::array their_pieces{iovec{&theirs[5], 3}, iovec{theirs.data(), 5}};
  const std::array own_pieces{iovec{own.data(), 1}, iovec{&own[1], 4}, iovec{&own[5], 3}};
  const wire::RemoteBuffer list = owner.expose_list(their_pieces);
  EXPECT_TRUE(user.write(list, {own_pieces, 2, 4}));
  EXPECT_EQ(theirs, "def....c");
  EXPECT_TRUE(user.read(list, {own_pieces, 5, 3}));
  EXPECT_EQ(own, "abcdef..");

  EXPECT_FALSE(user.write(list, ones));  // as if it were contiguous
  EXPECT_FALSE(user.write({owners_lists.size(), list.key}, {own_pieces, 0, 8}));
  owner.revoke_buffers();
  EXPECT_FALSE(user.write(list, {own_pieces, 0, 8}));
  EXPECT_EQ(theirs, "def....c");
}

TEST_F(ShmDirectCopy, AListKeepsItsSlotUntilItIsUnexposed) {
  const std::array pieces{iovec{memory.data(), memory.size()}};
  std::vector<wire::RemoteBuffer> lists(owners_lists.size());
  for (wire::RemoteBuffer& list : lists) ASSERT_TRUE(list = owner.expose_list(pieces));
  owner.unexpose_buffer(owner.expose_buffer(memory));
  EXPECT_FALSE(owner.expose_list(pieces));
  owner.unexpose_buffer(lists[7]);
  EXPECT_EQ(owner.expose_list(pieces).address, lists[7].address);
}

TEST_F(ShmDirectCopy, NothingIsWrittenToAPeerThatHasGone) {
  const wire::RemoteBuffer buffer = owner.expose_buffer(memory);
  owner_socket.reset();
  EXPECT_FALSE(user.write(buffer, ones));
  EXPECT_NE(memory, ones);
}

}  // namespace
}  // namespace weft::link::shm
