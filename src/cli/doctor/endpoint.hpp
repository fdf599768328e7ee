// An endpoint of Weft's with one peer, for messages that are in no hurry.
#pragma once

#include <rdma/fi_endpoint.h>

#include <memory>
#include <optional>
#include <string>

#include "base/time.hpp"
#include "cli/common/owned.hpp"
#include "cli/common/providers.hpp"

namespace weft::cli::doctor {

class Endpoint {
 public:
  // Throws Error.
  explicit Endpoint(const fi_info& entry);

  std::string address() const;
  void connect(const std::string& peer);

  // Waits for its completion: on a reliable endpoint, until the peer has it. Throws Error.
  void send(const std::string& message, Time deadline);

  // Empty at the deadline.
  std::optional<std::string> receive(Time deadline);

 private:
  void post_receive();

  InfoList entry_;
  std::string outgoing_;
  std::string incoming_;
  fi_addr_t peer_ = FI_ADDR_NOTAVAIL;

  // Released from the last to the first.
  Owned<fid_fabric> fabric_;
  Owned<fid_domain> domain_;
  Owned<fid_av> addresses_;
  Owned<fid_cq> sends_;
  Owned<fid_cq> receives_;
  Owned<fid_ep> endpoint_;
};

// The FI_EP_RDM entry that uses UDP on the interface that has this address. Null if there is none.
const fi_info* udp_entry_at(const fi_info* list, const std::string& host);

}  // namespace weft::cli::doctor
