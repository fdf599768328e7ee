// The ports of this process's closed endpoints, for an MPI rank to take again. In a second MPI
// session, Open MPI's other ranks still use the address that this one had in the first.
#pragma once

#include <optional>

#include "wire/address.hpp"

namespace weft::provider {

void keep_closed_port(const wire::Address& address) noexcept;

// Removes and returns the latest address on that host.
std::optional<wire::Address> take_closed_port(const wire::Address& host);

}  // namespace weft::provider
