// Hands puts, gets and atomics to the provider. A long transfer goes a piece at a time.
#pragma once

#include "client/context/operation.hpp"

namespace weft::client {

class RmaIo {
 public:
  RmaIo(const OpenDomain& domain, const TxRx& endpoint, Operations& operations, RouteTable& routes);

  static size_t piece_size(const OpenDomain& domain);

  void start(Operation& operation) {
    PeerRoute& route = *operation.route;
    if (!route.waiting_accesses.empty() || !post(operation)) [[unlikely]] {
      route.waiting_accesses.push_back(operation);
      routes_.note_backlog(route);
    }
  }

  void retry(PeerRoute& route);

  void completed(Operation& operation);
  void failed(Operation& operation, int error, std::string_view reason);

  // Fails the accesses of a peer that has been silent for too long.
  void fail_all(PeerRoute& route, std::string_view reason);

 private:
  // False if the provider has no room now.
  bool post(Operation& operation);
  ssize_t post_transfer(Operation& operation) const;
  ssize_t post_atomic(Operation& operation) const;

  fid_ep* endpoint_;
  size_t piece_size_;
  bool provider_gives_up_;
  Operations& operations_;
  RouteTable& routes_;
};

}  // namespace weft::client
