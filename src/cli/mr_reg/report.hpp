// What weft mr-reg found, for people and for scripts.
#pragma once

#include <rdma/fabric.h>

#include <optional>
#include <span>
#include <string>

#include "base/time.hpp"
#include "cli/common/test_buffer.hpp"

namespace weft::cli::mr_reg {

// One registration.
struct Step {
  const char* by;
  std::string unavailable;  // why it could not be tried
  std::string error;
  std::optional<uint64_t> key;
  Duration time{};
  bool verified = false;
};

struct Trial {
  const fi_info& info;
  const ChosenBuffer& buffer;
  Location location;
  size_t size;
  bool in_registry;
  std::span<const Step> steps;
};

void print_text(const Trial& trial);
void print_json(const Trial& trial, const std::string& error);

}  // namespace weft::cli::mr_reg
