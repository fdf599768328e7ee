#pragma once

#include <string_view>

#include "base/time.hpp"
#include "link/packet/siblings.hpp"
#include "wire/address.hpp"
#include "wire/packet.hpp"

namespace weft::link::packet {

// The keyed hashes of the handshake. A cookie shows that a hello's sender receives at its source
// address, and a proof that a packet's sender holds the key. Having no key is having an empty one.
class Credentials {
 public:
  Credentials(const Secret& cookie_secret, std::string_view key);

  wire::Cookie issue_cookie(const wire::Hello& hello, const wire::Address& source, Time now) const;
  bool has_valid_cookie(const wire::Hello& hello, const wire::Address& source, Time now) const;

  wire::Digest proof(const wire::Hello& hello) const;
  wire::Digest proof(const wire::Accept& accept) const;

  template <class Packet>
  bool is_proven(const Packet& packet) const {
    return equal(proof(packet), packet.proof);
  }

 private:
  static bool equal(const wire::Digest& left, const wire::Digest& right);
  wire::Digest cookie_digest(const wire::Hello& hello, const wire::Address& source,
                             uint64_t issued) const;

  Secret cookie_secret_;
  Secret key_;
};

}  // namespace weft::link::packet
