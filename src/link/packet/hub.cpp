#include "link/packet/hub.hpp"

#include <fmt/core.h>

#include <cerrno>
#include <utility>

#include "base/error.hpp"
#include "base/random.hpp"
#include "link/packet/session.hpp"

namespace weft::link::packet {
namespace {

std::shared_ptr<Siblings> joined(std::shared_ptr<Siblings> siblings, uint16_t context) {
  if (!siblings) siblings = std::make_shared<Siblings>();
  if (context == 0) {
    fill_random(std::as_writable_bytes(std::span(siblings->cookie_secret)));
  } else if (context >= siblings->inlets.size() || !siblings->address.complete()) {
    throw Error(EINVAL, fmt::format("context {} has no endpoint to join", context));
  }
  return siblings;
}

}  // namespace

Hub::Hub(Link& its_link, Host& its_host, std::shared_ptr<Siblings> shared, uint16_t context,
         const Settings& settings)
    : link(its_link),
      host(its_host),
      siblings(joined(std::move(shared), context)),
      name{.context = context},
      credentials(siblings->cookie_secret, settings.auth_key),
      commons{reliable::CreditShare(0), settings.peer_timeout, 1},
      now(Clock::now()),
      sessions_(0, IdHash{random_u64() | 1}) {}

Hub::~Hub() {
  if (name.address.complete()) siblings->inlets[name.context] = 0;
}

void Hub::take_name(const wire::Address& bound) {
  if (name.context == 0) siblings->address = bound;
  name.address = siblings->address;
  siblings->inlets[name.context] = bound.inlet() + 1;
}

void Hub::destroy_sessions() {
  last_found_ = nullptr;
  sessions_.clear();
}

Session* Hub::connect(const wire::Name& peer) {
  if (!peer.address.complete() || peer.address.kind != name.address.kind) return nullptr;
  if (peer == name) return nullptr;  // both ends would have the same id in one table
  Session& session = add(random_u64());
  try {
    session.dial(peer);
  } catch (...) {
    destroy(session);
    throw;
  }
  return &session;
}

Session* Hub::find(uint64_t id) const {
  const auto found = sessions_.find(id);
  return found == sessions_.end() ? nullptr : found->second.get();
}

Session* Hub::look_up(const wire::PacketHeader& header) {
  Session* session = find(header.connection);
  if (session == nullptr) return nullptr;
  // Context 0 hears its own hello when it dials a sibling.
  if (header.type == wire::PacketType::kHello && !session->answered()) return nullptr;
  last_id_ = header.connection;
  return last_found_ = session;
}

bool Hub::serve_pending() {
  bool sent = false;
  while (Session* session = pending.pop_front()) {
    if (session->gone()) {
      destroy(*session);
      continue;
    }
    const uint64_t before = commons.statistics.sent_datagrams;
    session->guarded([&] { session->serve(); });
    sent |= commons.statistics.sent_datagrams != before;
  }
  if (sent) note_traffic();
  return sent;
}

void Hub::run_due_timers() {
  const Time start = read_clock();
  while (timers.next() <= start) {
    auto& session = static_cast<Session&>(timers.first());
    const Time due = session.due();
    timers.cancel(session);
    session.guarded([&] { session.on_timer(due); });
  }
  serve_pending();
}

void Hub::fail_all(const std::exception& error) {
  // The host may dial from its callback, which changes the table.
  std::vector<Session*> all;
  for (const auto& entry : sessions_) all.push_back(entry.second.get());
  for (Session* session : all) session->fail(error);
}

Session& Hub::add(uint64_t id) {
  return *sessions_.emplace(id, make_session(id)).first->second;
}

void Hub::destroy(Session& session) {
  last_found_ = nullptr;
  sessions_.erase(session.id());
}

}  // namespace weft::link::packet
