#include "base/settings.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdlib>
#include <optional>

#include "base/bytes.hpp"
#include "base/error.hpp"
#include "base/key_file.hpp"
#include "base/parse.hpp"

namespace weft {
namespace {

constexpr std::string_view kSizeForms = "a size such as 65536, 64k or 64 KiB";
constexpr std::string_view kDurationForms = "seconds, or a time such as 500ms, 10 s or 2min";
constexpr std::string_view kBooleanForms = "1, yes, true or on; 0, no, false or off";

// The launchers of Open MPI, MPICH and Slurm each set one of these for a rank.
constexpr std::array kRankVariables{"PMIX_RANK", "PMI_RANK", "PMI_ID"};

// As long as Linux's TCP goes on retransmitting.
constexpr Duration kRankTimeout = 15min;
constexpr Duration kRankDialTimeout = 1min;

template <auto Field, auto Parse>
bool parse_field(std::string_view text, Settings& into) {
  const auto value = Parse(text);
  if (value) into.*Field = *value;
  return value.has_value();
}

template <auto Field, auto Parse, size_t Min, size_t Max>
bool parse_bounded(std::string_view text, Settings& into) {
  return parse_field<Field, Parse>(text, into) && into.*Field >= Min && into.*Field <= Max;
}

std::optional<Settings::Choice> parse_choice(std::string_view text) {
  if (equal_ignoring_case(trim(text), "auto")) return Settings::Choice::kAuto;
  const std::optional<bool> yes = parse_boolean(text);
  if (!yes) return std::nullopt;
  return *yes ? Settings::Choice::kYes : Settings::Choice::kNo;
}

// Partition keys and traffic classes are often written in hexadecimal.
template <auto Field, size_t Min, size_t Max>
bool parse_number_or_auto(std::string_view text, Settings& into) {
  text = trim(text);
  std::optional<size_t>& field = into.*Field = parse_count(text);
  if (text.size() > 2 && equal_ignoring_case(text.substr(0, 2), "0x")) {
    const char* const last = text.data() + text.size();
    const auto [end, error] = std::from_chars(&text[2], last, field.emplace(), 16);
    if (end != last || error != std::errc()) return false;
  }
  return field ? *field >= Min && *field <= Max : equal_ignoring_case(text, "auto");
}

bool parse_links(std::string_view text, Settings& into) {
  into.use_shm = into.use_udp = into.use_tcp = into.use_verbs = false;
  for (const std::string& name : split_list(text)) {
    if (equal_ignoring_case(name, "shm")) {
      into.use_shm = true;
    } else if (equal_ignoring_case(name, "udp")) {
      into.use_udp = true;
    } else if (equal_ignoring_case(name, "tcp")) {
      into.use_tcp = true;
    } else if (equal_ignoring_case(name, "verbs")) {
      into.use_verbs = true;
    } else {
      return false;
    }
  }
  return into.use_shm || into.use_ip() || into.use_verbs;
}

bool parse_interfaces(std::string_view text, Settings& into) {
  into.interfaces = means_any(text) ? std::vector<std::string>() : split_list(text);
  return means_any(text) || !into.interfaces.empty();
}

bool parse_port_range(std::string_view text, Settings& into) {
  into.port_range = {};
  if (means_any(text)) return true;
  const size_t dash = text.find_first_of("-:");
  const auto first = parse_count(text.substr(0, dash));
  const auto last = dash == std::string_view::npos ? first : parse_count(text.substr(dash + 1));
  if (!first || !last || *first == 0 || *first > *last || *last > UINT16_MAX) return false;
  into.port_range = {static_cast<uint16_t>(*first), static_cast<uint16_t>(*last)};
  return true;
}

std::optional<MappedAddress> parse_mapped_address(std::string_view text) {
  MappedAddress mapped{.ipv6 = std::ranges::count(text, ':') > 1};
  const size_t colon = text.rfind(':');
  if (colon != std::string_view::npos && (!mapped.ipv6 || text.substr(0, colon).ends_with(']'))) {
    const size_t port = parse_count(text.substr(colon + 1)).value_or(0);
    if (port == 0 || port > UINT16_MAX) return std::nullopt;
    mapped.port = static_cast<uint16_t>(port);
    text = text.substr(0, colon);
  }
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  const int family = mapped.ipv6 ? AF_INET6 : AF_INET;
  if (inet_pton(family, std::string(text).c_str(), mapped.host.data()) != 1) return std::nullopt;
  return mapped.host != MappedAddress().host ? std::optional(mapped) : std::nullopt;
}

bool parse_mapped_addresses(std::string_view text, Settings& into) {
  into.mapped_addresses.clear();
  using enum Settings::Choice;
  const auto is = [&](const char* word) { return equal_ignoring_case(trim(text), word); };
  into.checks_dialled_address = is("auto") ? kAuto : means_any(text) ? kNo : kYes;
  if (into.checks_dialled_address != kYes || is("none")) return true;
  for (const std::string& item : split_list(text)) {
    const std::optional<MappedAddress> mapped = parse_mapped_address(item);
    if (!mapped) return false;
    into.mapped_addresses.push_back(*mapped);
  }
  return !into.mapped_addresses.empty();
}

// The names are those of RFC 2474, 2597 and 3246.
std::optional<size_t> parse_dscp(std::string_view text) {
  for (size_t code = 0; code < 64; ++code) {
    const size_t precedence = code / 8;
    const size_t drop = code % 8 / 2;
    const auto is = [&](const std::string& name) { return equal_ignoring_case(trim(text), name); };
    if (parse_count(text) == code || is(fmt::format("{:#04x}", code)) || (code == 46 && is("EF")) ||
        (code % 8 == 0 && is(fmt::format("CS{}", precedence))) ||
        (code % 2 == 0 && drop != 0 && precedence >= 1 && precedence <= 4 &&
         is(fmt::format("AF{}{}", precedence, drop)))) {
      return code;
    }
  }
  return std::nullopt;
}

bool parse_mr_cache(std::string_view text, Settings& into) {
  into.mr_cache_strict = !equal_ignoring_case(trim(text), "relaxed");
  into.mr_cache_beside_gpus = equal_ignoring_case(trim(text), "always");
  const bool named = !into.mr_cache_strict || into.mr_cache_beside_gpus;
  return parse_field<&Settings::mr_cache, parse_boolean>(named ? "yes" : text, into);
}

bool parse_peer_timeout(std::string_view text, Settings& into) {
  return parse_field<&Settings::peer_timeout, parse_duration>(text, into) &&
         parse_field<&Settings::dial_timeout, parse_duration>(text, into);
}

template <auto Field, std::string_view (*Clean)(std::string_view)>
bool parse_text(std::string_view text, Settings& into) {
  into.*Field = equal_ignoring_case(trim(text), "none") ? std::string_view() : Clean(text);
  return true;
}

constexpr bool kSecret = true;

constexpr Setting kTable[] = {
    {"LINKS", "shm,verbs,udp,tcp", "a list of shm, verbs, udp and tcp",
     "The links that an endpoint may use.", parse_links},
    {"IFACE", "all", "all, or a list such as eth0,eth1 or eth* or 10.0.0.0/24 or ^docker0",
     "The interfaces and RDMA devices to offer, by name, pattern, address or subnet. UDP "
     "traffic spreads over all those named.",
     parse_interfaces},
    {"PORT_RANGE", "any", "any, or ports from 1 to 65535, the lower first, such as 50000-50999",
     "The UDP and TCP ports to use, for a firewall. Allow two for each endpoint on an interface.",
     parse_port_range},
    {"PEER_TIMEOUT", "10s", kDurationForms,
     "How long a peer may make no progress before it is given up; 0 means never. Unset, it is "
     "15min for the ranks of an MPI job under weft run, and a local peer is never given up.",
     parse_peer_timeout},
    {"RUN", "no", kBooleanForms,
     "Set by weft run. Each lost peer is named on standard error, and the ranks of an MPI job "
     "wait out outages.",
     parse_field<&Settings::under_weft_run, parse_boolean>},
    {"LINGER", "5s", kDurationForms,
     "How long closing an endpoint, or exit, waits for accepted messages to be delivered. "
     "Unset, an MPI rank under weft run waits as long as its peer time-out.",
     parse_field<&Settings::linger, parse_duration>},
    {"UNEXPECTED_LIMIT", "64 MiB", kSizeForms,
     "Memory for messages that came before their receives. Past half of it senders keep their "
     "payloads, and at the limit they wait.",
     parse_field<&Settings::unexpected_limit, parse_size>},
    {"PEER_SEND_LIMIT", "1000000", "a whole number from 1 to 100000000",
     "Unfinished operations toward one peer, past which calls return -FI_EAGAIN.",
     parse_bounded<&Settings::peer_send_limit, parse_count, 1, 100'000'000>},
    {"SHM_DIRECT", "auto", "auto; 1, yes, true or on; 0, no, false or off",
     "Whether to copy large local transfers straight between processes, where that is allowed. "
     "With auto, whenever that measures faster than two copies through shared memory.",
     parse_field<&Settings::shm_direct, parse_choice>},
    {"CUDA_DIRECT_IPC", "no", kBooleanForms,
     "Whether local peers map the program's own CUDA allocations, which saves a copy on the GPU. "
     "Safe only if no kernel waits for a message.",
     parse_field<&Settings::cuda_direct_ipc, parse_boolean>},
    {"UDP_OFFLOAD", "yes", kBooleanForms,
     "Whether to use segmentation and receive offload (GSO and GRO) where they work.",
     parse_field<&Settings::udp_offload, parse_boolean>},
    {"UDP_BUFFER", "4 MiB", "a size from 64k to 512M, such as 65536, 64k or 64 KiB",
     "The socket buffer size to ask for. The kernel may grant less.",
     parse_bounded<&Settings::udp_buffer, parse_size, 64 * kKiB, 512 * kMiB>},
    {"UDP_PATHS", "8", "a whole number from 1 to 16",
     "Source ports, on each interface, that a large transfer is spread over.",
     parse_bounded<&Settings::udp_paths, parse_count, 1, 16>},
    {"TCP_BULK", "auto", "auto; 1, yes, true or on; 0, no, false or off",
     "Whether large transfers go by TCP where UDP works too. With auto, whenever that measures "
     "faster.",
     parse_field<&Settings::tcp_bulk, parse_choice>},
    {"TCP_CONNECTIONS", "256", "a whole number from 2 to 65536",
     "TCP connections of one endpoint, past which one that has been idle goes.",
     parse_bounded<&Settings::tcp_connections, parse_count, 2, 65536>},
    {"DSCP", "0", "a whole number from 0 to 63, or a class such as CS3, AF41 or EF",
     "The differentiated services code point of UDP and TCP packets.",
     parse_field<&Settings::dscp, parse_dscp>},
    {"MR_CACHE", "yes", "always; relaxed; 1, yes, true or on; 0, no, false or off",
     "Whether to keep memory registered with an RDMA device for later transfers.", parse_mr_cache},
    {"MR_CACHE_MAX_COUNT", "4096", "a whole number",
     "Registrations that each cache keeps, past which the least recently used goes.",
     parse_field<&Settings::mr_cache_max_count, parse_count>},
    {"MR_CACHE_MAX_SIZE", "16 GiB", kSizeForms, "Bytes that each cache keeps registered.",
     parse_field<&Settings::mr_cache_max_size, parse_size>},
    {"STATS", "no", kBooleanForms,
     "Whether each endpoint prints a summary of its traffic on standard error as it closes.",
     parse_field<&Settings::stats, parse_boolean>},
    {"VERBS_QUEUE", "512", "a whole number from 64 to 32768",
     "Receive buffers that an endpoint keeps with an RDMA device. It has half as many to send.",
     parse_bounded<&Settings::verbs_queue, parse_count, 64, 32768>},
    {"VERBS_CONNECTIONS", "2048", "a whole number from 1 to 65536",
     "RC queue pairs of one endpoint, past which the least recently used goes.",
     parse_bounded<&Settings::verbs_connections, parse_count, 1, 65536>},
    {"VERBS_RAILS", "4", "a whole number from 1 to 8",
     "RDMA ports that one endpoint stripes a large transfer over.",
     parse_bounded<&Settings::verbs_rails, parse_count, 1, 8>},
    {"VERBS_GID_INDEX", "auto", "auto, or a whole number from 0 to 255",
     "The entry of an RDMA port's GID table to use. With auto, RoCE v2 over IPv4 comes first.",
     parse_number_or_auto<&Settings::verbs_gid_index, 0, UINT8_MAX>},
    {"VERBS_PKEY", "auto", "auto, or a key from 0x0001 to 0xffff",
     "The InfiniBand partition. With auto, the first that the port is a full member of.",
     parse_number_or_auto<&Settings::verbs_pkey, 1, UINT16_MAX>},
    {"VERBS_TRAFFIC_CLASS", "auto", "auto, or a whole number from 0 to 255",
     "The traffic class of InfiniBand and RoCE packets. With auto, the host's own for RoCE.",
     parse_number_or_auto<&Settings::verbs_traffic_class, 0, UINT8_MAX>},
    {"VERBS_SERVICE_LEVEL", "0", "a whole number from 0 to 15",
     "The service level of InfiniBand and RoCE packets.",
     parse_bounded<&Settings::verbs_service_level, parse_count, 0, 15>},
    {"AUTH_KEY", "none", "any text", "A secret that peers must share to connect.",
     parse_text<&Settings::auth_key, key_from_text>, kSecret},
    {"AUTH_KEY_FILE", "none", "a path", "A file with that secret, which only its owner can read.",
     parse_text<&Settings::auth_key_file, trim>},
    {"ENCRYPT", "no", kBooleanForms,
     "Whether to encrypt and authenticate all that goes between hosts. It needs a key, and rules "
     "out RDMA devices.",
     parse_field<&Settings::encrypt, parse_boolean>},
    {"MAPPED_ADDRESSES", "auto",
     "auto, none, any, or numeric addresses such as 192.0.2.1,192.0.2.2:7000,[fd00::1]:7000",
     "Where peers dial this process through NAT. With encryption on, an endpoint refuses a dial "
     "that was meant for neither one of these nor its own address. auto is none between MPI "
     "ranks, and any elsewhere.",
     parse_mapped_addresses},
    {"JOB_KEY", "none", "any text",
     "Set by weft run, at random. The ranks of a job use it if they have no other key.",
     parse_text<&Settings::job_key, key_from_text>, kSecret},
};

bool is_set(const char* variable) {
  return !trim(get_env(variable)).empty();
}

}  // namespace

std::string get_env(const std::string& name, const char* otherwise) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr && *value != '\0' ? value : otherwise;
}

std::span<const Setting> setting_table() {
  return kTable;
}

std::optional<uint32_t> rank_in(const std::function<std::string(const char*)>& variable) {
  for (const char* name :
       {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "PMI_ID", "SLURM_PROCID"}) {
    const std::optional<size_t> rank = parse_count(variable(name));
    if (rank && *rank <= INT32_MAX) return static_cast<uint32_t>(*rank);
  }
  return std::nullopt;
}

bool started_by_launcher() {
  return std::any_of(kRankVariables.begin(), kRankVariables.end(), is_set) && !is_mpi_singleton();
}

bool is_mpi_singleton() {
  return get_env("OMPI_MCA_ess") == "singleton";
}

void Settings::turn_on_encryption() {
  if (use_verbs && !use_ip()) {
    throw Error(EINVAL, "encryption rules out verbs, and FI_WEFT_LINKS allows neither udp nor tcp");
  }
  encrypt = true;
  use_verbs = false;
}

const std::string& Settings::encryption_key() const {
  const std::string& key = auth_key.empty() ? job_key : auth_key;
  if (key.size() >= kShortestEncryptionKey) return key;
  throw Error(
      ENOKEY,
      fmt::format("encryption needs a random key of at least {} bytes, and {}: set "
                  "FI_WEFT_AUTH_KEY_FILE or FI_WEFT_AUTH_KEY, or put weft run before the "
                  "launcher",
                  kShortestEncryptionKey, key.empty() ? "there is none" : "this one is shorter"));
}

Settings Settings::defaults() {
  Settings settings;
  for (const Setting& setting : kTable) setting.parse(setting.default_value, settings);
  return settings;
}

Settings Settings::from_environment() {
  Settings settings = defaults();
  for (const Setting& setting : kTable) {
    const std::string variable = fmt::format("FI_WEFT_{}", setting.name);
    const std::string value = get_env(variable);
    if (!trim(value).empty() && !setting.parse(value, settings)) {
      throw Error(EINVAL, fmt::format("{}='{}' is not valid: expected {}", variable, value,
                                      setting.accepted));
    }
  }
  settings.launched = started_by_launcher();
  settings.rank = rank_in([](const char* name) { return get_env(name); });
  if (!settings.auth_key_file.empty()) {
    if (!settings.auth_key.empty())
      throw Error(EINVAL, "FI_WEFT_AUTH_KEY and FI_WEFT_AUTH_KEY_FILE are both set: choose one");
    settings.auth_key = read_key_file(settings.auth_key_file);
  }
  if (settings.encrypt) settings.turn_on_encryption();
  if (!settings.auth_key.empty()) {
    settings.job_key.clear();
  } else if (settings.launched) {
    settings.set_key(settings.job_key);
  }
  if (is_set("FI_WEFT_PEER_TIMEOUT")) {
    settings.local_timeout = settings.peer_timeout;
  } else if (settings.is_mpi_rank()) {
    settings.peer_timeout = kRankTimeout;
    settings.dial_timeout = kRankDialTimeout;
  }
  // MPI has no way to refuse a send, so only a limit that the user has set is firm.
  if (settings.is_mpi_rank()) {
    settings.stops_senders = is_set("FI_WEFT_UNEXPECTED_LIMIT");
    if (!is_set("FI_WEFT_PEER_SEND_LIMIT")) settings.peer_send_limit = SIZE_MAX;
  }
  settings.linger_is_set = is_set("FI_WEFT_LINGER");
  // MPI_Finalize need not wait for the other ranks, so a rank may close within an outage.
  if (settings.is_mpi_rank() && !settings.linger_is_set) {
    settings.linger = std::max(settings.linger,
                               settings.peer_timeout == 0s ? kRankTimeout : settings.peer_timeout);
  }
  return settings;
}

}  // namespace weft
