#pragma once

#include <rdma/fabric.h>

#include <optional>
#include <span>
#include <string>

#include "base/time.hpp"
#include "cli/common/test_buffer.hpp"

namespace weft::cli::mr_reg {

// One attempt to register.
struct Attempt {
  const char* by;
  std::string unavailable;  // why it could not be tried
  std::string error;
  std::optional<uint64_t> key;
  Duration time{};
  bool verified = false;
  std::string_view way{};  // that the bytes took: "rdma", "sends" or "host"
};

struct MrReport {
  const fi_info& info;
  const TestBuffer& buffer;
  Location location;
  bool in_registry;
  std::span<const Attempt> steps;
};

void print_text(const MrReport& report);
void print_json(const MrReport& report, const std::string& error);

}  // namespace weft::cli::mr_reg
