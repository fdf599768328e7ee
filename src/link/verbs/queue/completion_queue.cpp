#include "link/verbs/queue/completion_queue.hpp"

#include <fcntl.h>

#include <cerrno>

#include "base/error.hpp"
#include "base/log.hpp"

namespace weft::link::verbs {
namespace {

// How often a sleeping thread polls a queue that cannot wake it.
constexpr Duration kSleepPollInterval = 1ms;

}  // namespace

VerbsCq::VerbsCq(VerbsDevice& device, Poller& poller, size_t size)
    : poller_(poller),
      channel_(own(library().create_comp_channel(device.context()), "ibv_create_comp_channel")) {
  if (device.caps().efa) {
    open_efa(device, size);
  } else {
    queue_ = own(
        library().create_cq(device.context(), static_cast<int>(size), nullptr, channel_.get(), 0),
        "ibv_create_cq");
  }
  if (!channel_) return;
  channel_descriptor_.emplace(channel_->fd);
  if (fcntl(channel_->fd, F_SETFL, O_NONBLOCK) != 0) throw_errno("setting up a completion channel");
  poller_.add(channel_->fd, this);
}

VerbsCq::~VerbsCq() {
  if (channel_ && !fork_generation_.inherited()) poller_.remove(channel_->fd, this);
}

void VerbsCq::open_efa(const VerbsDevice& device, size_t size) {
  ibv_cq_init_attr_ex attributes{.cqe = static_cast<uint32_t>(size),
                                 .channel = channel_.get(),
                                 .wc_flags = IBV_WC_STANDARD_FLAGS};
  efadv_cq_init_attr own_attributes{};
  const auto create = [&] {
    return library().efa_create_cq(device.context(), &attributes, &own_attributes,
                                   sizeof own_attributes);
  };
  extended_ = create();
  if (extended_ == nullptr && errno == EOPNOTSUPP) {
    log::info("verbs: the device raises no completion events, so sleepers wake every millisecond");
    channel_.reset();
    attributes.channel = nullptr;
    extended_ = create();
  }
  queue_ = own(ibv_cq_ex_to_cq(extended_), "efadv_create_cq");
}

void VerbsCq::fetch() {
  if (!refused_.empty()) [[unlikely]] {
    for (; !refused_.empty() && fetched_ < kBatch; refused_.pop_back()) {
      batch_[fetched_++] = refused_.back();
    }
  } else if (extended_ != nullptr) {
    fetch_from_efa();
  } else {
    const int count = ibv_poll_cq(get(), kBatch, batch_.data());
    if (count < 0) return on_poll_error(EIO);
    fetched_ = static_cast<size_t>(count);
  }
}

void VerbsCq::fetch_from_efa() {
  ibv_cq_ex* const queue = extended_;
  ibv_poll_cq_attr attributes{};
  int error = ibv_start_poll(queue, &attributes);
  if (error == ENOENT) return;
  if (error != 0) return on_poll_error(error);
  size_t count = 0;
  while (error == 0) {
    ibv_wc& completion = batch_[count];
    completion.wr_id = queue->wr_id;
    completion.status = queue->status;
    if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
      completion.vendor_err = ibv_wc_read_vendor_err(queue);
    } else if (kind_of(completion) == WorkRequestKind::kReceive) {
      completion.byte_len = ibv_wc_read_byte_len(queue);
      completion.src_qp = ibv_wc_read_src_qp(queue);
      completion.slid = static_cast<uint16_t>(ibv_wc_read_slid(queue));
      completion.wc_flags = ibv_wc_read_wc_flags(queue);
      if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
        completion.imm_data = ibv_wc_read_imm_data(queue);
      }
    }
    error = ++count < kBatch ? ibv_next_poll(queue) : ENOENT;
  }
  ibv_end_poll(queue);
  fetched_ = count;
  if (error != ENOENT) on_poll_error(error);
}

void VerbsCq::on_poll_error(int error) {
  if (!std::exchange(failed_, true)) refuse(request_id(WorkRequestKind::kReceive, 0), error);
}

void VerbsCq::refuse(uint64_t id, int error) {
  refused_.push_back(
      {.wr_id = id, .status = kNotPosted, .vendor_err = static_cast<uint32_t>(error)});
}

Time VerbsCq::prepare_to_sleep(Time now) {
  if (!armed_ && channel_) armed_ = ibv_req_notify_cq(get(), 0) == 0;
  // A completion from before the queue was armed raises no event.
  if (fetched_ == 0) fetch();
  if (fetched_ != 0 || !refused_.empty()) return now;
  return armed_ ? kNever : now + kSleepPollInterval;
}

void VerbsCq::on_ready(uint32_t /*events*/) {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  if (library().get_cq_event(channel_.get(), &queue, &context) != 0) return;
  library().ack_cq_events(queue, 1);
  armed_ = false;
}

}  // namespace weft::link::verbs
