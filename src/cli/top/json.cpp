#include <fmt/core.h>

#include "cli/common/document.hpp"
#include "cli/top/report.hpp"
#include "cli/top/wait_cycles.hpp"

namespace weft::cli::top {
namespace {

Json json_of(const PendingOperation& pending) {
  if (pending.kind == PendingOperation::Kind::kNone) return {};
  // As text: many readers of JSON keep only 53 bits of a number.
  const std::string tag = pending.tagged != 0 ? fmt::format("{:#x}", pending.tag) : "";
  return Json::object({{"operation", name_of(pending.kind)},
                       {"size_bytes", pending.size},
                       {"tag", Json::or_null(tag)},
                       {"begun", pending.begun != 0},
                       {"age_ns", pending.age.count()}});
}

Json json_of(const TransferCount& flow, const std::optional<Rates>& rates) {
  return Json::object({{"transfers", flow.transfers},
                       {"bytes", flow.bytes},
                       {"transfers_per_second", rates ? rates->transfers_per_second : Json()},
                       {"bytes_per_second", rates ? rates->bytes_per_second : Json()}});
}

Json json_of(const Survey& survey, const PeerView& peer) {
  const EndpointView* other = peer.endpoint ? &survey[*peer.endpoint] : nullptr;
  return Json::object({{"address", peer.address.data()},
                       {"index", peer.index != PeerSnapshot::kUnknown ? peer.index : Json()},
                       {"host", other != nullptr ? Json::or_null(other->host) : Json()},
                       {"pid", other != nullptr ? other->process : Json()},
                       {"rank", peer.rank != PeerSnapshot::kUnknown ? peer.rank : Json()},
                       {"state", name_of(peer.state)},
                       {"link", Json::or_null(peer.link.data())},
                       {"sent", json_of(peer.sent, peer.sending)},
                       {"received", json_of(peer.received, peer.receiving)},
                       {"round_trip_ns", peer.round_trip > 0s ? peer.round_trip.count() : Json()},
                       {"retransmitted_bytes", peer.retransmitted_bytes},
                       {"queued_operations", peer.queued_operations},
                       {"running_operations", peer.running_operations},
                       {"posted_receives", peer.posted_receives},
                       {"unexpected_messages", peer.unexpected_messages},
                       {"oldest_pending", json_of(peer.oldest)}});
}

Json json_of(const Survey& survey, const EndpointView& view) {
  std::vector<Json> peers;
  peers.reserve(view.peers.size());
  for (const PeerView& peer : view.peers) peers.push_back(json_of(survey, peer));
  const auto if_known = [&](uint64_t count) { return view.answered() ? count : Json(); };
  return Json::object({{"address", view.address},
                       {"host", Json::or_null(view.host)},
                       {"pid", view.process},
                       {"command", view.command},
                       {"rank", view.rank ? *view.rank : Json()},
                       {"state", name_of(view.state)},
                       {"cache_hits", if_known(view.own.cache.hits)},
                       {"cache_misses", if_known(view.own.cache.misses)},
                       {"wildcard_receives", if_known(view.own.posted_receives)},
                       {"oldest_wildcard_receive", json_of(view.own.oldest)},
                       {"peers", Json::array(peers)}});
}

Json json_of(const WaitCycle& cycle) {
  std::vector<Json> members;
  for (const EndpointView* view : cycle) {
    members.push_back(Json::object({{"host", Json::or_null(view->host)},
                                    {"pid", view->process},
                                    {"rank", view->rank ? *view->rank : Json()}}));
  }
  return Json::array(members);
}

}  // namespace

void print_json(const Survey& survey, const Chosen& chosen, const std::string& error) {
  std::vector<Json> endpoints;
  for (const EndpointView* view : chosen) endpoints.push_back(json_of(survey, *view));
  std::vector<Json> cycles;
  for (const WaitCycle& cycle : find_wait_cycles(survey)) cycles.push_back(json_of(cycle));
  print_document(error,
                 {{"endpoints", Json::array(endpoints)}, {"wait_cycles", Json::array(cycles)}});
}

}  // namespace weft::cli::top
