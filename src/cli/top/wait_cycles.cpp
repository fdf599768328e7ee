#include "cli/top/wait_cycles.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace weft::cli::top {
namespace {

bool is_waited_for(const PeerView& peer) {
  const auto quiet = [](const std::optional<Rates>& rates) {
    return rates && rates->transfers_per_second == 0;
  };
  return peer.oldest.kind != PendingOperation::Kind::kNone && peer.oldest.age >= 1s &&
         quiet(peer.sending) && quiet(peer.receiving);
}

// Each process is represented by its first endpoint. An edge leads to a process that it waits for.
std::vector<std::vector<size_t>> wait_for_graph(const Endpoints& all) {
  std::map<std::pair<std::string, pid_t>, size_t> firsts;
  const auto first_of = [&](size_t place) {
    return firsts.try_emplace({all[place].host, all[place].process}, place).first->second;
  };
  for (size_t place = 0; place < all.size(); ++place) first_of(place);
  std::vector<std::vector<size_t>> graph(all.size());
  for (size_t place = 0; place < all.size(); ++place) {
    for (const PeerView& peer : all[place].peers) {
      if (peer.endpoint && is_waited_for(peer) && first_of(*peer.endpoint) != first_of(place))
        graph[first_of(place)].push_back(first_of(*peer.endpoint));
    }
  }
  return graph;
}

}  // namespace

// A depth-first search, which takes each cycle off its path as it finds it.
std::vector<WaitCycle> find_wait_cycles(const Endpoints& all) {
  enum class Mark { kNew, kOnPath, kDone };
  std::vector<std::vector<size_t>> graph = wait_for_graph(all);
  std::vector<Mark> marks(all.size(), Mark::kNew);
  std::vector<WaitCycle> cycles;
  std::vector<size_t> path;
  const auto visit = [&](size_t node) {
    if (marks[node] == Mark::kNew) {
      marks[node] = Mark::kOnPath;
      path.push_back(node);
    } else if (marks[node] == Mark::kOnPath) {
      const auto start = std::find(path.begin(), path.end(), node);
      WaitCycle& cycle = cycles.emplace_back();
      for (auto member = start; member != path.end(); ++member) {
        marks[*member] = Mark::kDone;
        cycle.push_back(&all[*member]);
      }
      path.erase(start, path.end());
    }
  };
  for (size_t root = 0; root < all.size(); ++root) {
    for (visit(root); !path.empty();) {
      std::vector<size_t>& edges = graph[path.back()];
      if (edges.empty()) {
        marks[path.back()] = Mark::kDone;
        path.pop_back();
      } else {
        const size_t next = edges.back();
        edges.pop_back();
        visit(next);
      }
    }
  }
  return cycles;
}

}  // namespace weft::cli::top
