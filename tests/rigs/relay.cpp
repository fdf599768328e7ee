// A cable with a rate, delay, jitter and loss, between new tap devices in two network namespaces.
// It is for kernels without netem, and runs until its standard input ends.
//
//   relay NAMESPACE NAMESPACE DEVICE MBIT_PER_S DELAY_MS JITTER_MS REORDER LOSS_PERCENT QUEUE_MS
//
// All figures are for each direction. With REORDER at 0, a packet waits for those before it.
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/poller.hpp"

namespace weft {
namespace {

struct Cable {
  double megabits;
  Duration delay;
  Duration jitter;
  bool reorders;
  double loss;
  Duration queue;
};

Descriptor open_tap(const std::string& space, const std::string& name) {
  const Descriptor target =
      Descriptor::open([&] { return open(("/run/netns/" + space).c_str(), O_RDONLY); });
  if (setns(target.get(), CLONE_NEWNET) != 0) throw_errno("entering " + space);
  Descriptor tap = Descriptor::open([] { return open("/dev/net/tun", O_RDWR | O_NONBLOCK); });
  ifreq request{};
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  request.ifr_flags = IFF_TAP | IFF_NO_PI;
  if (ioctl(tap.get(), TUNSETIFF, &request) != 0) throw_errno("making " + name);
  return tap;
}

class Direction {
 public:
  Direction(const Cable& cable, int from, int to) : cable_(cable), from_(from), to_(to) {}

  Time next_arrival() const { return packets_.empty() ? kNever : packets_.begin()->first; }

  void take() {
    std::array<char, 2048> frame;
    for (int count = 0; count < 64; ++count) {
      const ssize_t size = read(from_, frame.data(), frame.size());
      if (size <= 0) return;
      const Time now = Clock::now();
      if (free_at_ > now + cable_.queue || share() < cable_.loss) continue;
      const double nanoseconds = 8e3 * static_cast<double>(size) / cable_.megabits;
      free_at_ = std::max(free_at_, now) + Duration(std::llround(nanoseconds));
      const auto jitter = std::chrono::duration_cast<Duration>(cable_.jitter * share());
      last_arrival_ =
          std::max(free_at_ + cable_.delay + jitter, cable_.reorders ? Time{} : last_arrival_);
      packets_.emplace(last_arrival_, std::vector(frame.begin(), frame.begin() + size));
    }
  }

  void deliver() {
    for (const Time now = Clock::now(); next_arrival() <= now; packets_.erase(packets_.begin())) {
      const std::vector<char>& frame = packets_.begin()->second;
      if (write(to_, frame.data(), frame.size()) < 0 && errno != EIO) throw_errno("delivering");
    }
  }

 private:
  double share() { return std::uniform_real_distribution()(random_); }

  Cable cable_;
  int from_;
  int to_;
  std::multimap<Time, std::vector<char>> packets_;
  Time free_at_{};
  Time last_arrival_{};
  std::mt19937_64 random_{std::random_device()()};
};

void relay(const std::vector<std::string>& words) {
  const auto number = [&](size_t index) { return std::stod(words.at(index)); };
  const auto time = [&](size_t index) { return Duration(std::llround(number(index) * 1e6)); };
  const Cable cable{number(3), time(4), time(5), number(6) != 0, number(7) / 100, time(8)};
  const std::array taps{open_tap(words[0], words[2]), open_tap(words[1], words[2])};
  std::array directions{Direction(cable, taps[0].get(), taps[1].get()),
                        Direction(cable, taps[1].get(), taps[0].get())};
  prctl(PR_SET_TIMERSLACK, 1);
  std::puts("ready");
  std::fflush(stdout);
  std::array inputs{pollfd{taps[0].get(), POLLIN}, pollfd{taps[1].get(), POLLIN},
                    pollfd{STDIN_FILENO, POLLIN}};
  while (inputs[2].revents == 0) {
    wait_readable(inputs, std::min(directions[0].next_arrival(), directions[1].next_arrival()));
    for (const size_t side : {0, 1}) {
      if (inputs[side].revents != 0) directions[side].take();
      directions[side].deliver();
    }
  }
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  try {
    weft::relay({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "relay: %s\n", error.what());
    return 1;
  }
}
