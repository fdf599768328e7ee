#pragma once

#include <rdma/fi_domain.h>

#include <string>

#include "provider/core/object.hpp"

namespace weft::provider {

class Fabric final : public Object<Fabric, fid_fabric> {
 public:
  Fabric(std::string name, void* context)
      : Object(FI_CLASS_FABRIC, context), name_(std::move(name)) {}

  const std::string& name() const { return name_; }

 private:
  std::string name_;
};

}  // namespace weft::provider
