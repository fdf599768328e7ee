// The FI_WEFT_* variables. One table defines, documents and parses them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/time.hpp"

namespace weft {

// Inclusive. Zeros leave the choice of a port to the kernel.
struct PortRange {
  uint16_t first = 0;
  uint16_t last = 0;
};

// Where peers dial an endpoint that is behind NAT.
struct MappedAddress {
  bool ipv6 = false;
  std::array<uint8_t, 16> host{};  // in network byte order; IPv4 takes the first four
  uint16_t port = 0;               // zero: the endpoint's own
};

// The table in settings.cpp has each field's meaning and default.
struct Settings {
  enum class Choice : uint8_t { kNo, kYes, kAuto };
  bool use_shm{};
  bool use_udp{};
  bool use_tcp{};
  bool use_verbs{};
  std::vector<std::string> interfaces;  // empty: any
  PortRange port_range;
  Duration peer_timeout{};  // zero: never
  Duration dial_timeout{};  // the same, for a peer that has never answered
  // The same for a local peer, whose death the kernel reports. Zero unless the user has set one.
  Duration local_timeout{};
  Duration linger{};
  bool linger_is_set = false;  // by the user, so it bounds a whole close
  size_t unexpected_limit{};
  bool stops_senders = true;  // at that limit; otherwise they only keep their longer payloads
  bool eager_match_complete = false;  // else such a payload waits with its sender, however short
  size_t peer_send_limit{};
  Choice shm_direct{};
  bool cuda_direct_ipc{};
  bool udp_offload{};
  size_t udp_buffer{};
  size_t udp_paths{};
  Choice tcp_bulk{};
  size_t tcp_connections{};
  size_t dscp{};
  size_t verbs_queue{};
  size_t verbs_connections{};
  size_t verbs_rails{};
  std::optional<size_t> verbs_gid_index;  // these three are empty for auto
  std::optional<size_t> verbs_pkey;
  std::optional<size_t> verbs_traffic_class;
  size_t verbs_service_level{};
  bool mr_cache{};
  bool mr_cache_strict{};
  bool mr_cache_beside_gpus{};
  size_t mr_cache_max_count{};
  size_t mr_cache_max_size{};
  bool stats{};
  bool under_weft_run{};
  bool encrypt{};
  Choice checks_dialled_address{};  // against its own, and `mapped_addresses`
  std::vector<MappedAddress> mapped_addresses;
  std::string auth_key;  // empty: none
  std::string auth_key_file;

  // A second key, for a process under weft run that is not a rank and has no key. Such a process
  // may spawn or serve ranks, so it accepts peers with this key or with none.
  std::string job_key;

  bool mpi_tags{};  // the front end is pml/weft, whose tags weft top can read
  bool launched{};  // an MPI launcher started this process
  std::optional<uint32_t> rank;

  bool use_ip() const { return use_udp || use_tcp; }

  void set_key(std::string key) {
    auth_key = std::move(key);
    job_key.clear();
  }

  // These two throw Error: if only RDMA could reach other hosts, and for want of a good key.
  void turn_on_encryption();
  const std::string& encryption_key() const;

  // The launcher sees a rank's death, so silence and ICMP errors are taken for an outage.
  bool is_mpi_rank() const { return launched && under_weft_run; }

  static Settings defaults();

  // Throws Error, naming the variable and the accepted forms. An empty value counts as unset.
  static Settings from_environment();
};

struct Setting {
  std::string_view name;  // without the FI_WEFT_ prefix
  std::string_view default_value;
  std::string_view accepted;
  std::string_view meaning;
  bool (*parse)(std::string_view text, Settings& into);
  bool secret = false;
};

std::span<const Setting> setting_table();

// An environment variable, or `otherwise` if that is unset or empty.
std::string get_env(const std::string& name, const char* otherwise = "");

bool started_by_launcher();

// Whether Open MPI 4's MPI_Init has given a rank's variables to a program that was started alone.
bool is_mpi_singleton();

// weft run sets Open MPI's osc_rdma_priority to this, and the plug-in checks for that value.
inline constexpr const char* kOscRdmaLowPriority = "9";

// weft run sets Open MPI's pml to this where the user has named none. It selects pml/ob1, and the
// comma tells hook/weft that it may select pml/weft instead.
inline constexpr const char* kDefaultPml = "ob1,";

// A process's rank, from the launcher's variables. `variable` reads one of them.
std::optional<uint32_t> rank_in(const std::function<std::string(const char*)>& variable);

}  // namespace weft
