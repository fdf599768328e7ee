#include "provider/core/domain.hpp"

#include "provider/av/address_vector.hpp"
#include "provider/cq/completion_queue.hpp"
#include "provider/cq/counter.hpp"
#include "provider/cq/poll.hpp"
#include "provider/endpoint/atomic_calls.hpp"
#include "provider/endpoint/scalable_endpoint.hpp"
#include "provider/info/info.hpp"
#include "provider/mr/memory_region.hpp"

namespace weft::provider {

constinit fi_ops_domain Domain::ops_{.size = sizeof(fi_ops_domain),
                                     .av_open = kSlot<&Domain::open_address_vector>,
                                     .cq_open = kSlot<&Domain::open_completion_queue>,
                                     .endpoint = kSlot<&Domain::open_endpoint>,
                                     .scalable_ep = kSlot<&Domain::open_scalable_endpoint>,
                                     .cntr_open = kSlot<&Domain::open_counter>,
                                     .poll_open = kSlot<&Domain::open_poll_set>,
                                     .stx_ctx = kUnsupported,
                                     .srx_ctx = kUnsupported,
                                     .query_atomic = kSlot<&Domain::query_atomic>,
                                     .query_collective = kUnsupported,
                                     .endpoint2 = kUnsupported};

Domain::Domain(Fabric& fabric, const fi_info& info, Location location, void* context)
    : Object(FI_CLASS_DOMAIN, context),
      fabric_(fabric),
      location_(std::move(location)),
      drain_at_exit_(progress_thread_, location_.links.settings.linger) {
  ops = &ops_;
  mr = &registration_calls;
  takes_device_memory_ = (info.caps & FI_HMEM) != 0;
  const fi_domain_attr* attr = info.domain_attr;
  if (attr == nullptr) return;
  one_caller_at_a_time_ = attr->threading == FI_THREAD_DOMAIN;
  virtual_addresses_ = (attr->mr_mode & (FI_MR_BASIC | FI_MR_VIRT_ADDR)) != 0;
  provider_keys_ = (attr->mr_mode & (FI_MR_BASIC | FI_MR_PROV_KEY)) != 0;
  if (attr->auth_key != nullptr && attr->auth_key_size != 0) {
    location_.links.settings.set_key({attr->auth_key, attr->auth_key + attr->auth_key_size});
  }
}

int Domain::bind(struct fid* other, uint64_t flags) {
  EventQueue* events = EventQueue::from(other);
  if (events == nullptr || events_) return -FI_EINVAL;
  if ((flags & ~FI_REG_MR) != 0) return -FI_EBADFLAGS;
  events_ = Use(*events);
  reports_registrations_ = flags != 0;
  return 0;
}

int Domain::open_address_vector(fi_av_attr* attr, fid_av** result, void* context) {
  if (attr == nullptr) return -FI_EINVAL;
  return open_object<AddressVector>(result, *this, *attr, context);
}

int Domain::open_completion_queue(fi_cq_attr* attr, fid_cq** result, void* context) {
  if (attr == nullptr) return -FI_EINVAL;
  return open_object<CompletionQueue>(result, *this, *attr, context);
}

int Domain::open_counter(fi_cntr_attr* attr, fid_cntr** result, void* context) {
  if (attr == nullptr) return -FI_EINVAL;
  return open_object<Counter>(result, *this, *attr, context);
}

int Domain::open_endpoint(fi_info* info, fid_ep** result, void* context) {
  if (info == nullptr) return -FI_EINVAL;
  check_info(*info, api_version());
  return open_object<Endpoint>(result, *this, *info, context);
}

int Domain::open_scalable_endpoint(fi_info* info, fid_ep** result, void* context) {
  if (info == nullptr) return -FI_EINVAL;
  check_info(*info, api_version());
  if (endpoint_type(*info) != FI_EP_RDM) return -FI_ENOSYS;
  return open_object<ScalableEndpoint>(result, *this, *info, context);
}

int Domain::open_poll_set(fi_poll_attr* attr, fid_poll** result) {
  if (attr != nullptr && attr->flags != 0) return -FI_EBADFLAGS;
  return open_object<PollSet>(result, *this);
}

int Domain::query_atomic(fi_datatype datatype, fi_op op, fi_atomic_attr* attr, uint64_t flags) {
  return provider::query_atomic(datatype, op, attr, flags);
}

}  // namespace weft::provider
