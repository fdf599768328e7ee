#pragma once

#include <memory>
#include <vector>

#include "link/datagram/datagram_link.hpp"
#include "link/link.hpp"
#include "link/options.hpp"

namespace weft::links {

// In order of preference.
using LinkList = std::vector<std::unique_ptr<link::Link>>;

// Opens the links that the settings allow, and returns the context's name. Throws Error.
wire::Name open_links(link::Host& host, const link::LinkOptions& options, LinkList& links);

// The one link of an FI_EP_DGRAM endpoint. Throws Error.
std::unique_ptr<link::datagram::DatagramLink> open_datagram_link(
    Poller& poller, link::datagram::DatagramLink::Receiver& receiver,
    const link::LinkOptions& options, size_t headroom);

}  // namespace weft::links
