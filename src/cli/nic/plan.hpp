// A job laid out on a machine, with the NIC that each of its ranks would choose.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "topology/nic_choice.hpp"

namespace weft::cli::nic {

enum class Binding { kCore, kPackage, kNone };

struct JobLayout {
  size_t ranks = 0;  // zero: one for each GPU if each takes one, or else for each NIC
  Binding binding = Binding::kCore;
  bool gpu_each = false;
  std::optional<PciAddress> gpu;  // one for all
};

struct Rank {
  topology::Process process;
  topology::NicChoice choice;
};

struct Plan {
  topology::Machine machine;
  std::vector<topology::Nic> nics;
  std::vector<Rank> ranks;
};

// The provider's NICs on this machine, in its order of preference. Throws Error if it has none.
std::vector<topology::Nic> offered_nics(const std::string& provider);

// Guesses the NICs from a description: RDMA devices first, and the most numerous model first.
std::vector<topology::Nic> described_nics(const topology::Machine& machine);

// Spreads the ranks evenly over those cores that have a CPU in `usable`, and over the GPUs.
std::vector<Rank> place_ranks(const Plan& plan, const JobLayout& job,
                              const topology::CpuSet& usable);

void print_text(const Plan& plan);
void print_json(const Plan& plan);

}  // namespace weft::cli::nic
