#include <fmt/core.h>

#include "cli/common/text.hpp"
#include "cli/top/report.hpp"

namespace weft::cli::top {
namespace {

template <class View>
struct Series {
  std::string_view name;  // a counter's ends in _total
  std::string_view help;
  std::string (*value)(const View&);  // empty where there is none
};

std::string seconds_text(Duration time) {
  return fmt::format("{:.9f}", time / 1.0s);
}

using std::to_string;

constexpr Series<EndpointView> kEndpointSeries[] = {
    {"up", "1 if it answered; 0 if it is stopped, silent or of another version.",
     [](const EndpointView& one) { return to_string(one.answered() ? 1 : 0); }},
    {"cache_hits_total", "Registrations found in the cache.",
     [](const EndpointView& one) { return to_string(one.own.cache.hits); }},
    {"cache_misses_total", "Registrations made.",
     [](const EndpointView& one) { return to_string(one.own.cache.misses); }},
    {"wildcard_receives", "Posted receives that take a message from any peer.",
     [](const EndpointView& one) { return to_string(one.own.posted_receives); }},
    {"oldest_wildcard_receive_seconds", "How long the oldest of those has waited.",
     [](const EndpointView& one) { return seconds_text(one.own.oldest.age); }}};

constexpr Series<PeerView> kPeerSeries[] = {
    {"connected", "1 if a connection to it is open.",
     [](const PeerView& one) {
       return to_string(one.state == PeerView::State::kConnected ? 1 : 0);
     }},
    {"lost", "1 if it has been found dead or out of reach.",
     [](const PeerView& one) { return to_string(one.state == PeerView::State::kLost ? 1 : 0); }},
    {"sent_transfers_total", "Messages, RMA and atomic operations that took payload to the peer.",
     [](const PeerView& one) { return to_string(one.sent.transfers); }},
    {"sent_bytes_total", "Their payload.",
     [](const PeerView& one) { return to_string(one.sent.bytes); }},
    {"received_transfers_total", "Messages, RMA and atomic operations that brought payload.",
     [](const PeerView& one) { return to_string(one.received.transfers); }},
    {"received_bytes_total", "Their payload.",
     [](const PeerView& one) { return to_string(one.received.bytes); }},
    {"retransmitted_bytes_total", "Bytes that the link sent again.",
     [](const PeerView& one) { return to_string(one.retransmitted_bytes); }},
    {"round_trip_seconds", "The smoothed round trip, on links that measure it.",
     [](const PeerView& one) { return one.round_trip > 0s ? seconds_text(one.round_trip) : ""; }},
    {"queued_operations", "Operations that wait for a connection, or for room on it.",
     [](const PeerView& one) { return to_string(one.queued_operations); }},
    {"running_operations", "Operations that have begun and not completed.",
     [](const PeerView& one) { return to_string(one.running_operations); }},
    {"posted_receives", "Receives that wait for this peer.",
     [](const PeerView& one) { return to_string(one.posted_receives); }},
    {"unexpected_messages", "Its messages that wait for a receive.",
     [](const PeerView& one) { return to_string(one.unexpected_messages); }},
    {"oldest_pending_seconds", "How long the oldest operation or receive has waited.",
     [](const PeerView& one) { return seconds_text(one.oldest.age); }}};

std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char letter : printable(value)) {
    if (letter == '\\' || letter == '"') text += '\\';
    text += letter;
  }
  return text + '"';
}

std::string labels_of(const EndpointView& view) {
  return (view.host.empty() ? "" : label("host", view.host) + ",") +
         join({label("pid", to_string(view.process)), label("command", view.command),
               label("rank", view.rank ? to_string(*view.rank) : ""),
               label("endpoint", view.address)},
              ",");
}

// Returns the metric's full name.
template <class View>
std::string print_header(std::string_view subject, const Series<View>& series) {
  std::string name = fmt::format("weft_{}_{}", subject, series.name);
  fmt::print("# HELP {0} {1}\n# TYPE {0} {2}\n", name, series.help,
             name.ends_with("_total") ? "counter" : "gauge");
  return name;
}

void print_sample(const std::string& name, const std::string& labels, const std::string& value) {
  if (!value.empty()) fmt::print("{}{{{}}} {}\n", name, labels, value);
}

}  // namespace

void print_prometheus(const ShownEndpoints& shown) {
  fmt::print("# HELP weft_endpoints Open endpoints.\n# TYPE weft_endpoints gauge\n");
  fmt::print("weft_endpoints {}\n", shown.size());
  if (shown.empty()) return;
  for (const auto& series : kEndpointSeries) {
    const std::string name = print_header("endpoint", series);
    for (const EndpointView* view : shown) {
      if (!view->answered() && series.name != "up") continue;
      print_sample(name, labels_of(*view), series.value(*view));
    }
  }
  for (const auto& series : kPeerSeries) {
    const std::string name = print_header("peer", series);
    for (const EndpointView* view : shown) {
      const std::string own = labels_of(*view);
      for (const PeerView& peer : view->peers) {
        print_sample(
            name,
            join({own, label("peer", peer.address.data()), label("link", peer.link.data())}, ","),
            series.value(peer));
      }
    }
  }
}

}  // namespace weft::cli::top
