#include "commands.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace efa_model {
namespace {

struct alignas(cmsghdr) DescriptorSpace {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
};

}  // namespace

Gid gid_of(uint64_t host, uint32_t device) {
  Gid gid{0xfe, 0x80};
  std::memcpy(&gid[8], &host, 7);
  gid[15] = static_cast<uint8_t>(device + 1);
  return gid;
}

Text to_text(std::string_view text) {
  Text result{};
  text.copy(result.data(), result.size() - 1);
  return result;
}

int attach_socket(int socket, const std::string& name,
                  int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  int folder = -1;
  if (name.starts_with('@')) {
    name.copy(address.sun_path + 1, sizeof address.sun_path - 2, 1);
  } else {
    const size_t slash = name.rfind('/');
    if (slash == std::string::npos) return errno = EINVAL, -1;
    folder = open(name.substr(0, slash).c_str(), O_PATH | O_CLOEXEC);
    if (folder < 0) return -1;
    const std::string brief = "/proc/self/fd/" + std::to_string(folder) + name.substr(slash);
    brief.copy(address.sun_path, sizeof address.sun_path - 1);
  }
  const int result =
      TEMP_FAILURE_RETRY(attach(socket, reinterpret_cast<sockaddr*>(&address), sizeof address));
  if (folder >= 0) close(folder);
  return result;
}

bool send_message(int socket, const void* message, size_t size, int descriptor) {
  iovec data{const_cast<void*>(message), size};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  DescriptorSpace space;
  if (descriptor >= 0) {
    header.msg_control = space.bytes.data();
    header.msg_controllen = space.bytes.size();
    cmsghdr* control = CMSG_FIRSTHDR(&header);
    *control = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(control), &descriptor, sizeof descriptor);
  }
  return TEMP_FAILURE_RETRY(sendmsg(socket, &header, MSG_NOSIGNAL)) > 0;
}

bool receive_message(int socket, void* message, size_t size, int& descriptor) {
  iovec data{message, size};
  DescriptorSpace space;
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = space.bytes.data(),
                .msg_controllen = space.bytes.size()};
  descriptor = -1;
  const ssize_t received = TEMP_FAILURE_RETRY(recvmsg(socket, &header, MSG_CMSG_CLOEXEC));
  if (received != static_cast<ssize_t>(size)) return false;
  if (const cmsghdr* control = CMSG_FIRSTHDR(&header)) {
    std::memcpy(&descriptor, CMSG_DATA(control), sizeof descriptor);
  }
  return true;
}

}  // namespace efa_model
