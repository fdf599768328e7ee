#include "provider/core/fabric.hpp"

#include "provider/connection/passive_endpoint.hpp"
#include "provider/core/domain.hpp"
#include "provider/core/event_queue.hpp"
#include "provider/cq/poll.hpp"
#include "provider/info/info.hpp"

namespace weft::provider {

constinit fi_ops_fabric Fabric::ops_{.size = sizeof(fi_ops_fabric),
                                     .domain = kSlot<&Fabric::open_domain>,
                                     .passive_ep = kSlot<&Fabric::open_passive_endpoint>,
                                     .eq_open = kSlot<&Fabric::open_event_queue>,
                                     .wait_open = kSlot<&Fabric::open_wait_set>,
                                     .trywait = kSlot<&Fabric::try_wait>,
                                     .domain2 = kUnsupported};

Fabric::Fabric(std::string name, void* context)
    : Object(FI_CLASS_FABRIC, context), name_(std::move(name)) {
  ops = &ops_;
}

int Fabric::open_domain(fi_info* info, fid_domain** result, void* context) {
  if (info == nullptr) return -FI_EINVAL;
  return open_object<Domain>(result, *this, *info, locate_domain(*this, *info), context);
}

int Fabric::open_passive_endpoint(fi_info* info, fid_pep** result, void* context) {
  if (info == nullptr || endpoint_type(*info) != FI_EP_MSG) return -FI_EINVAL;
  return open_object<PassiveEndpoint>(result, *this, *info, context);
}

int Fabric::open_event_queue(fi_eq_attr* attr, fid_eq** result, void* context) {
  if (attr == nullptr) return -FI_EINVAL;
  return open_object<EventQueue>(result, *this, *attr, context);
}

int Fabric::open_wait_set(fi_wait_attr* attr, fid_wait** result) {
  if (attr == nullptr) return -FI_EINVAL;
  return open_object<WaitSet>(result, *this, *attr);
}

int Fabric::try_wait(struct fid** fids, int count) {
  if (count < 0 || (fids == nullptr && count != 0)) return -FI_EINVAL;
  return provider::try_wait({fids, static_cast<size_t>(count)});
}

int open_fabric(fi_fabric_attr* attr, fid_fabric** result, void* context) {
  if (attr == nullptr || attr->name == nullptr) return -FI_EINVAL;
  engine::resume_after_drain();
  return guard([&] { return open_object<Fabric>(result, attr->name, context); });
}

std::optional<std::string> name_of(const fid_fabric* fabric) {
  const Fabric* ours = fabric == nullptr ? nullptr : Fabric::from(&fabric->fid);
  return ours == nullptr ? std::nullopt : std::optional(ours->name());
}

std::optional<std::string> name_of(const fid_domain* domain) {
  const Domain* ours = domain == nullptr ? nullptr : Domain::from(&domain->fid);
  return ours == nullptr ? std::nullopt : std::optional(ours->name());
}

}  // namespace weft::provider
