#include "cli/top/endpoints.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <set>
#include <span>
#include <tuple>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/settings.hpp"
#include "base/unix_socket.hpp"
#include "cli/common/framed_socket.hpp"
#include "cli/common/text.hpp"

namespace weft::cli::top {
namespace {

// Each endpoint takes a descriptor while it is asked.
constexpr size_t kMostAtOnce = 256;

std::vector<SnapshotSource> find_sources() {
  const std::string table = read_file("/proc/net/unix");
  if (table.empty()) throw Error(ENOENT, "cannot read /proc/net/unix, which lists the endpoints");
  std::set<std::string> names;  // a socket with callers is listed several times
  std::vector<SnapshotSource> sources;
  for (const std::string& line : split(table, '\n')) {
    const size_t mark = line.find(" @");
    if (mark == std::string::npos) continue;
    const std::string name = line.substr(mark + 2);
    const auto source = SnapshotSource::from_name(name);
    if (source && source->user == geteuid() && names.insert(name).second)
      sources.push_back(*source);
  }
  return sources;
}

std::optional<size_t> rank_of(const std::string& folder) {
  const Strings variables = split(read_file(folder + "environ"), '\0');
  return rank_in([&](const char* name) {
    const std::string start = std::string(name) + '=';
    for (const std::string& variable : variables) {
      if (variable.starts_with(start)) return variable.substr(start.size());
    }
    return std::string();
  });
}

EndpointView describe_process(const std::string& address, pid_t process) {
  const std::string folder = fmt::format("/proc/{}/", process);
  EndpointView view{.address = address, .process = process, .rank = rank_of(folder)};
  // "PID (COMMAND) STATE ...", where the command may hold anything.
  const std::string status = read_file(folder + "stat");
  const size_t open = status.find('(');
  const size_t close = status.rfind(") ");
  if (open == std::string::npos || close == std::string::npos) return view;
  view.command = status.substr(open + 1, close - open - 1);
  if (status[close + 2] == 'T' || status[close + 2] == 't')
    view.state = EndpointView::State::kStopped;
  return view;
}

// False if the endpoint has closed meanwhile.
bool read_answer(EndpointView& view, const Descriptor& socket) {
  try {
    const Snapshot snapshot = receive_snapshot(socket);
    view.state = EndpointView::State::kRunning;
    view.own = snapshot.endpoint;
    for (const PeerSnapshot& peer : snapshot.peers) view.peers.push_back({peer});
  } catch (const Error& error) {
    if (error.code() == ECONNRESET) return false;
    view.state = EndpointView::State::kOtherVersion;
  }
  return true;
}

void ask(std::span<const SnapshotSource> sources, Duration timeout, Endpoints& all) {
  std::vector<std::pair<EndpointView, Descriptor>> calls;
  for (const SnapshotSource& source : sources) {
    Descriptor socket = source.connect();
    if (socket) {
      // Anyone can take a name, and a process in a container knows itself by another id.
      if (const std::optional<pid_t> process = unix_socket::peer_of_same_user(socket)) {
        calls.emplace_back(describe_process(source.address, *process), std::move(socket));
      }
    } else if (errno == EAGAIN) {  // its queue is full of earlier calls
      all.push_back(describe_process(source.address, source.process));
    } else if (errno != ECONNREFUSED) {
      throw_errno("cannot ask the endpoint " + source.address);
    }
  }
  const Time deadline = Clock::now() + timeout;
  for (auto& [view, socket] : calls) {
    pollfd watch{socket.get(), POLLIN};
    const bool ready =
        poll_until(&watch, 1, view.state == EndpointView::State::kStopped ? Time() : deadline);
    // An endpoint with no descriptor left for an answer hangs up, and listens again.
    if (!ready || read_answer(view, socket) ||
        SnapshotSource{geteuid(), view.process, view.address}.connect()) {
      all.push_back(std::move(view));
    }
  }
}

Rates rates_between(TransferCount before, TransferCount now, Duration elapsed) {
  if (now.transfers < before.transfers || now.bytes < before.bytes)
    before = {};  // the peer is a new one
  const double seconds = std::chrono::duration<double>(elapsed).count();
  return {static_cast<double>(now.transfers - before.transfers) / seconds,
          static_cast<double>(now.bytes - before.bytes) / seconds};
}

}  // namespace

void sort_and_link(Endpoints& all) {
  std::ranges::sort(all, [](const EndpointView& left, const EndpointView& right) {
    return std::tie(left.rank, left.host, left.process, left.address) <
           std::tie(right.rank, right.host, right.process, right.address);
  });
  // Each host has a loopback address of its own.
  const auto key_of = [](const EndpointView& seen_from, const std::string& address) {
    const bool loopback = address.starts_with("127.") || address.starts_with("[::1]");
    return std::pair(loopback ? seen_from.host : "", address);
  };
  std::map<std::pair<std::string, std::string>, size_t> places;
  for (const EndpointView& view : all) {
    places.emplace(key_of(view, view.address), &view - all.data());
  }
  for (EndpointView& view : all) {
    for (PeerView& peer : view.peers) {
      const auto place = places.find(key_of(view, peer.address.data()));
      if (place == places.end()) continue;
      peer.endpoint = place->second;
      peer.rank = all[place->second].rank.value_or(peer.rank);
    }
    // By whole seconds, so that the rows of a healthy job stay where they are.
    const auto key = [](const PeerView& peer) {
      return std::tuple(-(peer.oldest.age / 1s), peer.rank, peer.index, peer.address);
    };
    std::ranges::sort(view.peers, [&](const PeerView& left, const PeerView& right) {
      return key(left) < key(right);
    });
  }
}

Endpoints query_local(Duration timeout) {
  const std::vector<SnapshotSource> sources = find_sources();
  Endpoints all;
  for (size_t first = 0; first < sources.size(); first += kMostAtOnce) {
    ask(std::span(sources).subspan(first, std::min(kMostAtOnce, sources.size() - first)), timeout,
        all);
  }
  sort_and_link(all);
  return all;
}

void add_rates(Endpoints& all, const Endpoints& earlier) {
  for (EndpointView& view : all) {
    const auto before = std::ranges::find_if(earlier, [&](const EndpointView& one) {
      return one.answered() && one.process == view.process && one.address == view.address;
    });
    if (before == earlier.end() || view.own.taken <= before->own.taken) continue;
    const Duration elapsed = view.own.taken - before->own.taken;
    std::map<std::string_view, std::pair<TransferCount, TransferCount>> flows;
    for (const PeerView& peer : before->peers) {
      flows[peer.address.data()] = {peer.sent, peer.received};
    }
    for (PeerView& peer : view.peers) {
      const auto& [sent, received] = flows[peer.address.data()];
      peer.sending = rates_between(sent, peer.sent, elapsed);
      peer.receiving = rates_between(received, peer.received, elapsed);
    }
  }
}

const char* name_of(EndpointView::State state) {
  return std::array{"running", "stopped", "silent", "other-version"}.at(static_cast<size_t>(state));
}

const char* name_of(PeerSnapshot::State state) {
  return std::array{"idle", "connecting", "connected", "lost"}.at(static_cast<size_t>(state));
}

const char* name_of(PendingOperation::Kind kind) {
  return std::array{"none", "send", "receive", "write", "read", "atomic"}.at(
      static_cast<size_t>(kind));
}

}  // namespace weft::cli::top
