// Real UDP links, each with a host that records what it is told. One thread runs them all.
#pragma once

#include <fcntl.h>

#include <gtest/gtest.h>
#include <cerrno>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "link/udp/udp_link.hpp"

namespace weft::test {

wire::Address address_of(const std::string& host, uint16_t port = 0);
void encrypt(link::LinkOptions& options);
void set_mapped_addresses(link::LinkOptions& options, std::string_view list);

// They encrypt if WEFT_TEST_ENCRYPT is set.
link::LinkOptions udp_options(const std::string& host = "127.0.0.1", size_t mtu = 1500);

// This process's descriptors.
std::vector<int> udp_sockets_at(const wire::Address& address);

// Some sandboxes forbid it.
inline bool can_splice() {
  return vmsplice(-1, nullptr, 0, 0) == 0 || errno == EBADF;
}

class UdpHost;

// One channel, as its host sees it. Frames are numbered, and their bytes follow from the number.
struct TestChannel {
  UdpHost* host;
  link::Channel* channel = nullptr;
  wire::Name peer;
  bool open = false;
  std::optional<link::CloseInfo> close_info;

  size_t frame_size = 0;  // zero: as long as there is room for
  uint64_t bytes_to_send = 0;
  uint64_t sent_frames = 0;
  uint64_t sent_bytes = 0;
  size_t longest_frame = 0;

  std::vector<bool> seen;
  uint64_t received_frames = 0;
  uint64_t received_bytes = 0;
  std::map<uint32_t, bool> copies;  // that have ended, by ticket
  bool echoes = false;              // answers each frame from within the callback
  bool throws = false;              // as if out of memory
  bool closes = false;              // closes from within the callback

  void send(uint64_t bytes, size_t size = 0);
  void pump();
  bool done() const { return bytes_to_send == 0 && channel->drained(); }
};

class UdpHost final : public link::Host {
 public:
  explicit UdpHost(const link::LinkOptions& options)
      : link(*this, options), dial_timeout(options.settings.peer_timeout) {}

  TestChannel& dial(const wire::Name& peer);
  void step();

  std::optional<wire::SessionState> on_connect_request(link::Link& link, link::Channel& channel,
                                                       const wire::Name& peer,
                                                       const wire::SessionState& state) override;
  void on_connected(link::Channel& /*channel*/, const wire::SessionState& /*state*/) override {}
  void on_connect_abandoned(const wire::Name& peer, const wire::SessionState& /*state*/,
                            bool /*authenticated*/) override {
    abandoned.push_back(peer);
  }
  void on_writable(link::Channel& channel) override;
  void on_frame(link::Channel& channel, ConstBytes frame) override;
  void on_closed(link::Channel& channel, const link::CloseInfo& close_info) override;
  void on_copied(link::Channel& channel, uint32_t ticket, bool done) override;
  void on_holding(link::Held held) override {
    ++holds;
    last_held = held;
  }
  Poller& poller() override { return epoll; }

  Poller epoll;
  link::udp::UdpLink link;
  Duration dial_timeout;
  std::deque<TestChannel> channels;
  std::function<bool(const wire::Name&)> accepts = [](const wire::Name&) { return true; };
  std::function<void()> enter = [] {};  // called before the link is
  Duration pause = 0s;                  // between poll and run_timers, as if it lost its core
  std::vector<wire::Name> abandoned;
  size_t connect_requests = 0;
  size_t holds = 0;
  link::Held last_held = link::Held::kNothing;
  bool stopped = false;
};

class UdpHosts {
 public:
  UdpHost& add(const link::LinkOptions& options = udp_options());

  // As when its process is killed: it says nothing.
  void kill(UdpHost& host);

  // False if that takes unreasonably long.
  [[nodiscard]] bool run_until(const std::function<bool()>& condition);
  void run_for(Duration duration);

  // The dialling end and the answering end of a new connection.
  std::pair<TestChannel&, TestChannel&> join(UdpHost& from, UdpHost& to);

  // Sends, and checks that exactly that arrives.
  void transfer(TestChannel& from, TestChannel& to, uint64_t bytes, size_t frame_size = 0);

 private:
  std::vector<std::unique_ptr<UdpHost>> hosts_;
};

}  // namespace weft::test
