// Hands puts, gets and atomics to the provider. A long transfer goes a piece at a time.
#pragma once

#include "client/context/request_state.hpp"

namespace weft::client {

class RmaIo {
 public:
  RmaIo(const OpenDomain& domain, const TxRx& endpoint, Operations& operations, RouteTable& routes);

  static size_t piece_size(const OpenDomain& domain);

  void start(RequestState& operation) {
    PeerRoute& route = *operation.route;
    if (!route.waiting_accesses.empty() || !post(operation)) [[unlikely]] {
      route.waiting_accesses.push_back(operation);
      routes_.note_backlog(route);
    }
  }

  void retry(PeerRoute& route);

  void completed(RequestState& operation);
  void failed(RequestState& operation, int error, std::string_view reason);

  // Fails the accesses of a peer that has been silent for too long.
  void fail_all(PeerRoute& route, std::string_view reason);

 private:
  // False if the provider has no room now.
  bool post(RequestState& operation);
  ssize_t post_transfer(RequestState& operation) const;
  ssize_t post_atomic(RequestState& operation) const;

  fid_ep* endpoint_;
  size_t piece_size_;
  bool provider_gives_up_;
  Operations& operations_;
  RouteTable& routes_;
};

}  // namespace weft::client
