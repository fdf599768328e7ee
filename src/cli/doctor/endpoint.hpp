// A Weft endpoint with one peer and blocking calls.
#pragma once

#include <optional>
#include <string>

#include "base/bytes.hpp"
#include "base/time.hpp"
#include "cli/common/providers.hpp"
#include "ofi/objects.hpp"

namespace weft::cli::doctor {

class ProbeEndpoint {
 public:
  // Throws Error.
  explicit ProbeEndpoint(const fi_info& entry);

  std::string address() const;
  void connect(const std::string& peer);

  // Waits for the completion, which on a reliable endpoint means delivery. Throws Error.
  void send(const std::string& message, Time deadline);

  // Empty at the deadline.
  std::optional<std::string> receive(Time deadline);

 private:
  void post_receive();

  std::string outgoing_;
  std::string incoming_ = std::string(64 * kKiB, '\0');
  fi_addr_t peer_ = FI_ADDR_NOTAVAIL;

  ofi::Resources resources_;  // its CQ is for sends
  ofi::Fid<fid_cq> receives_;
  ofi::Fid<fid_ep> endpoint_;
};

// The FI_EP_RDM entry that uses UDP on the interface that has this address. Null if there is none.
const fi_info* udp_entry_at(const fi_info* list, const std::string& host);

}  // namespace weft::cli::doctor
