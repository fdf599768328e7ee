#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <span>
#include <type_traits>

#include <weft/buffer.hpp>
#include <weft/export.hpp>
#include <weft/peer.hpp>
#include <weft/region.hpp>
#include <weft/request.hpp>
#include <weft/timeout.hpp>

namespace weft {

using HandlerId = std::uint16_t;

// An active message, as its handler sees it. It is valid until the handler returns.
class WEFT_API Message {
 public:
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;

  // The context that sent it. A sender that was not a peer yet has been added.
  Peer source() const { return source_; }

  // Aligned to 16 bytes.
  std::span<const std::byte> data() const { return data_; }

  // Throws Exception unless the message has exactly that size.
  template <Plain T>
  T as() const {
    T value;
    if (data_.size() != sizeof value) refuse_size(sizeof value);
    std::memcpy(&value, data_.data(), sizeof value);
    return value;
  }

 protected:
  Message(Peer source, std::span<const std::byte> data) : source_(source), data_(data) {}
  ~Message() = default;

 private:
  [[noreturn]] void refuse_size(std::size_t wanted) const;

  Peer source_;
  std::span<const std::byte> data_;
};

// Where one thread starts operations and receives messages. Its transport owns it.
//
// An operation is complete when it has had its effect at the peer. Until then its buffer must stay
// as it is. Handlers and callbacks run only within this context's calls that progress or wait. They
// may start operations, but not wait. What they throw is kept for the next progress, progress_for,
// or completed flush of all peers, to throw.
//
// A call that starts an operation throws Exception for a bad argument, and has then done nothing.
// When Options::queue_depth operations toward the peer are unfinished, it first waits for room.
class WEFT_API Context {
 public:
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  // Bytes for another process to give to Transport::add_peer. They last as long as the transport.
  std::span<const std::byte> address() const;

  // One-sided operations. Offsets are in bytes. They take effect in any order.
  Request put(const RemoteRegion& to, std::size_t offset, const ConstBuffer& source);
  Request get(const RemoteRegion& from, std::size_t offset, const Buffer& destination);

  // Atomics on an aligned word. Name its type, as in add<std::uint64_t>(region, 0, 1).
  template <Word T>
  Request add(const RemoteRegion& region, std::size_t offset, std::type_identity_t<T> value) {
    return atomic(Atomic::kAdd, region, offset, sizeof(T), value, 0);
  }

  template <Word T>
  Fetch<T> fetch_add(const RemoteRegion& region, std::size_t offset,
                     std::type_identity_t<T> value) {
    return Fetch<T>(atomic(Atomic::kFetchAdd, region, offset, sizeof(T), value, 0));
  }

  template <Word T>
  // NOLINTNEXTLINE(bugprone-exception-escape): this is an atomic operation, and no std::swap
  Fetch<T> swap(const RemoteRegion& region, std::size_t offset, std::type_identity_t<T> value) {
    return Fetch<T>(atomic(Atomic::kSwap, region, offset, sizeof(T), value, 0));
  }

  // Yields the old value. `desired` was stored if that equals `expected`.
  template <Word T>
  Fetch<T> compare_swap(const RemoteRegion& region, std::size_t offset,
                        std::type_identity_t<T> expected, std::type_identity_t<T> desired) {
    return Fetch<T>(atomic(Atomic::kCompareSwap, region, offset, sizeof(T), desired, expected));
  }

  // Sets or replaces the handler with that id. An empty function removes it.
  void on(HandlerId id, std::function<void(const Message&)> handler);

  // An active message of any size. It is complete when the peer's handler has returned, and fails
  // if that throws. The messages from one context to one peer are handled in order.
  Request send(Peer to, HandlerId id, const ConstBuffer& data = {});

  // Like send, but cheaper, since the peer confirms many at once. The data is copied, whatever its
  // size. Only flush reports a failure.
  void post(Peer to, HandlerId id, const ConstBuffer& data = {});

  // Whether an operation toward the peer would start without waiting.
  bool has_room(Peer peer);

  // Wait until every operation, or every one toward that peer, is complete and its callback has
  // run. They throw Exception for a failure that no request or callback has reported.
  void flush();
  void flush(Peer peer);
  [[nodiscard]] bool flush_for(Timeout timeout);
  [[nodiscard]] bool flush_for(Peer peer, Timeout timeout);

  // Advance operations, and return how many handlers and callbacks ran. progress_for waits until
  // one has run, or the time is up. If they throw, operations may still be using their buffers.
  std::size_t progress();
  std::size_t progress_for(Timeout timeout);

 private:
  friend client::ContextState;

  enum class Atomic { kAdd = 0, kFetchAdd = 1, kSwap = 2, kCompareSwap = 3 };

  Context() = default;
  ~Context() = default;

  Request atomic(Atomic kind, const RemoteRegion& region, std::size_t offset, std::size_t size,
                 std::uint64_t value, std::uint64_t expected);
};

}  // namespace weft
