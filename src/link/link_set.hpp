#pragma once

#include <memory>
#include <vector>

#include "link/datagram/datagram_link.hpp"
#include "link/link.hpp"
#include "link/options.hpp"

namespace weft::link {

// In order of preference.
using Links = std::vector<std::unique_ptr<Link>>;

// Opens the links that the settings allow, and returns the context's name. Throws Error.
wire::Name open_links(Host& host, const Options& options, Links& links);

// The one link of an FI_EP_DGRAM endpoint. Throws Error.
std::unique_ptr<datagram::DatagramLink> open_datagram_link(
    Poller& poller, datagram::DatagramLink::Receiver& receiver, const Options& options,
    size_t headroom);

}  // namespace weft::link
