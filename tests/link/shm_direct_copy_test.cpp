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
    owner = DirectCopy(owners_guard, users_guard, owner_socket);
    user = DirectCopy(users_guard, owners_guard, user_socket);
  }

  CmaGuard owners_guard{};
  CmaGuard users_guard{};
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
  owners_guard.address = owner.expose_buffer(memory).address;
  owners_guard.size = memory.size();
  owners_guard.copies = 1;
  user_socket.reset();  // only so that the wait for that copy is short
  owner.revoke_buffers();
  const iovec source{const_cast<std::byte*>(ones.data()), ones.size()};
  const auto* target = reinterpret_cast<const iovec*>(&owners_guard.address);
  EXPECT_EQ(process_vm_writev(getpid(), &source, 1, target, 1, 0), 0);
}

TEST_F(ShmDirectCopy, NothingIsWrittenToAPeerThatHasGone) {
  const wire::RemoteBuffer buffer = owner.expose_buffer(memory);
  owner_socket.reset();
  EXPECT_FALSE(user.write(buffer, ones));
  EXPECT_NE(memory, ones);
}

}  // namespace
}  // namespace weft::link::shm
