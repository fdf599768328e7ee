#pragma once

#include <rdma/fi_domain.h>

#include <optional>
#include <string>

#include "provider/core/object.hpp"

namespace weft::provider {

class Fabric final : public Object<Fabric, fid_fabric> {
 public:
  Fabric(std::string name, void* context);

  const std::string& name() const { return name_; }

 private:
  int open_domain(fi_info* info, fid_domain** result, void* context);
  int open_passive_endpoint(fi_info* info, fid_pep** result, void* context);
  int open_event_queue(fi_eq_attr* attr, fid_eq** result, void* context);
  int open_wait_set(fi_wait_attr* attr, fid_wait** result);
  int try_wait(struct fid** fids, int count);

  static fi_ops_fabric ops_;
  std::string name_;
};

// The provider's fi_fabric.
int open_fabric(fi_fabric_attr* attr, fid_fabric** result, void* context);

// The name of an open fabric or domain. Empty for a handle that is not Weft's.
std::optional<std::string> name_of(const fid_fabric* fabric);
std::optional<std::string> name_of(const fid_domain* domain);

}  // namespace weft::provider
