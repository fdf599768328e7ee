#include "net/netlink.hpp"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "base/error.hpp"

namespace weft::net {
namespace {

constexpr std::string_view kAction = "listing network interfaces through netlink";
constexpr size_t kLargestReply = 32 * kKiB;
constexpr int kAttempts = 4;

ConstBytes after(ConstBytes bytes, size_t length) {
  return bytes.subspan(std::min<size_t>(NLMSG_ALIGN(length), bytes.size()));
}

[[noreturn]] void fail(int code) {
  errno = code;
  throw_errno(kAction);
}

}  // namespace

ConstBytes NetlinkAttributes::bytes(unsigned type) const {
  for (ConstBytes rest = bytes_; rest.size() >= sizeof(rtattr);) {
    const auto header = load<rtattr>(rest.data());
    if (header.rta_len < sizeof header || header.rta_len > rest.size()) break;
    if ((header.rta_type & ~unsigned{NLA_F_NESTED}) == type) {
      return rest.first(header.rta_len).subspan(sizeof header);
    }
    rest = after(rest, header.rta_len);
  }
  return {};
}

std::optional<uint32_t> NetlinkAttributes::number(unsigned type) const {
  const ConstBytes value = bytes(type);
  if (value.size() != sizeof(uint32_t)) return std::nullopt;
  return load<uint32_t>(value.data());
}

std::string NetlinkAttributes::text(unsigned type) const {
  const ConstBytes value = bytes(type);
  if (value.empty()) return {};
  const auto* letters = reinterpret_cast<const char*>(value.data());
  return {letters, strnlen(letters, value.size())};
}

Netlink::Netlink()
    : socket_(Descriptor::open(
          [] { return ::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE); })) {
  if (!socket_) throw_errno(kAction);
}

Netlink::Rows Netlink::dump(uint16_t request, size_t header_size) {
  // A table may never stop changing, as on a busy container host, so the last attempt is taken.
  for (int attempt = 1;; ++attempt) {
    Rows rows;
    if (try_dump(request, header_size, rows) || attempt == kAttempts) return rows;
  }
}

// False if the table changed while it was being read.
bool Netlink::try_dump(uint16_t request, size_t header_size, Rows& rows) {
  std::vector<std::byte> buffer(kLargestReply);
  const auto length = static_cast<uint32_t>(sizeof(nlmsghdr) + header_size);
  store(buffer.data(), nlmsghdr{length, request, NLM_F_REQUEST | NLM_F_DUMP});
  if (::send(socket(), buffer.data(), length, 0) < 0) throw_errno(kAction);

  bool consistent = true;
  for (;;) {
    const ssize_t size = ::recv(socket(), buffer.data(), buffer.size(), 0);
    if (size < 0 && errno == EINTR) continue;
    if (size < 0) throw_errno(kAction);
    for (ConstBytes rest(buffer.data(), size); rest.size() >= sizeof(nlmsghdr);) {
      const auto header = load<nlmsghdr>(rest.data());
      if (header.nlmsg_len < sizeof header || header.nlmsg_len > rest.size()) fail(EBADMSG);
      const ConstBytes body = rest.first(header.nlmsg_len).subspan(sizeof header);
      if ((header.nlmsg_flags & NLM_F_DUMP_INTR) != 0) consistent = false;
      if (header.nlmsg_type == NLMSG_DONE) return consistent;
      if (header.nlmsg_type == NLMSG_ERROR) {
        fail(body.size() < sizeof(int) ? EBADMSG : -load<int>(body.data()));
      }
      if (body.size() >= header_size) rows.emplace_back(body.begin(), body.end());
      rest = after(rest, header.nlmsg_len);
    }
  }
}

}  // namespace weft::net
