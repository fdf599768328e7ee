#include "provider/connection/msg_connection.hpp"

#include "base/error.hpp"

namespace weft::provider {

Partnership::Partnership(struct fid& endpoint, Station& station,
                         std::optional<Invitation> invitation)
    : endpoint_(endpoint), station_(station), invitation_(std::move(invitation)) {
  if (!invitation_) return;
  listener_address_ = invitation_->reception->station.address();
  counterpart_ = invitation_->client;
  peer_address_ = counterpart_.address;
}

Partnership::~Partnership() {
  guard([this] {
    if (invitation_) invitation_->answer(Notice::make(Notice::Type::kReject, nullptr, 0));
  });
  const engine::ControlLock locked(worker().lock());
  worker().set_listener(nullptr);
  if (station_.events() != nullptr) station_.events()->forget(endpoint_);
}

int Partnership::connect(const void* address, const void* data, size_t size) {
  const auto target = wire::Address::from_public(address, station_.address().public_size());
  if (!target || !target->complete() || target->kind != station_.address().kind) {
    throw Error(FI_EINVAL, "fi_connect needs a whole address, of the endpoint's own kind");
  }
  const engine::ControlLock locked(worker().lock());
  if (state_ != State::kIdle || invitation_) return -FI_EOPBADSTATE;
  peer_address_ = *target;
  counterpart_ = {*target};
  worker().send_notice(counterpart_, bytes_of(Notice::make(Notice::Type::kRequest, data, size)));
  state_ = State::kRequesting;
  return 0;
}

int Partnership::accept(const void* data, size_t size) {
  if (!invitation_) return -FI_EOPBADSTATE;
  const Notice answer = Notice::make(Notice::Type::kAccept, data, size, station_.address());
  {
    const engine::ControlLock locked(worker().lock());
    // Dialling is how we would learn that the client has gone meanwhile.
    worker().reach(counterpart_);
    // Before the client hears, or its next request could overtake this event.
    on_connected({});
  }
  invitation_->answer(answer);
  invitation_.reset();
  return 0;
}

int Partnership::shut_down() {
  const engine::ControlLock locked(worker().lock());
  if (state_ == State::kIdle) return -FI_ENOTCONN;
  const bool was_connected = std::exchange(state_, State::kOver) == State::kConnected;
  worker().leave(link::CloseCause::kClosed, station_.closing_deadline());
  // Both sides get the event once, whichever was first. Callers wait for it.
  if (was_connected) station_.events()->post_connection(FI_SHUTDOWN, endpoint_, {});
  return 0;
}

int Partnership::get_peer(void* address, size_t* size) {
  const engine::ControlLock locked(worker().lock());
  return peer_address_.complete() ? report_address(peer_address_, address, size) : -FI_ENOTCONN;
}

// The acceptor may dial before its name has reached us, and is not told from a stranger until then.
Partnership::Admission Partnership::admits(const wire::Name& peer) {
  if (state_ != State::kOver && peer == counterpart_) return Admission::kYes;
  return state_ == State::kRequesting ? Admission::kNotYet : Admission::kNo;
}

void Partnership::on_notice(const wire::Name& peer, ConstBytes bytes) {
  const Notice notice = Notice::parse(bytes);
  if (peer != counterpart_ || state_ != State::kRequesting)
    wire::violation("a connection notice out of turn");

  if (notice.type == Notice::Type::kAccept && notice.acceptor.complete()) {
    counterpart_ = {notice.acceptor};
    worker().reach(counterpart_);
    on_connected(notice.data());
  } else {
    state_ = State::kOver;
    station_.events()->post_error(
        {&endpoint_, endpoint_.context},
        {FI_ECONNREFUSED, "peer " + peer.text() + ": it rejected the connection"}, notice.data());
  }
  worker().disconnect(peer);
}

void Partnership::on_connected(ConstBytes data) {
  state_ = State::kConnected;
  worker().directory().set_partner(&worker().directory().find(counterpart_));
  station_.events()->post_connection(FI_CONNECTED, endpoint_, data);
}

void Partnership::on_loss(const wire::Name& peer, const engine::Failure& failure) {
  if (peer != counterpart_ || state_ == State::kIdle || state_ == State::kOver) return;
  if (std::exchange(state_, State::kOver) != State::kConnected) {
    return station_.events()->post_error({&endpoint_, endpoint_.context}, failure);
  }
  worker().directory().set_partner(nullptr);
  worker().receives().fail_from_now_on({FI_ECANCELED, failure.text});
  station_.events()->post_connection(FI_SHUTDOWN, endpoint_, {});
}

}  // namespace weft::provider
