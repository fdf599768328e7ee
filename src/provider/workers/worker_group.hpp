#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "provider/av/address_vector.hpp"
#include "provider/endpoint/device_policy.hpp"

namespace weft::provider {

// An address and the workers behind it: one for a plain endpoint, and one for each context index of
// a scalable one. The address is bound from the start, so fi_getname works at once.
class Station {
 public:
  // `address`, if given, takes the place of the one in `info`.
  Station(Domain& domain, const fi_info& info, size_t contexts,
          std::optional<wire::Address> address = {});
  Station(const Station&) = delete;
  Station& operator=(const Station&) = delete;
  ~Station();

  Domain& domain() const { return *domain_; }
  fi_ep_type type() const { return options_.type; }
  engine::Worker& worker(size_t index) const { return *workers_[index]; }

  // An address vector or an event queue. -FI_EINVAL for anything else.
  int bind(struct fid* other);

  bool has_addresses() const { return static_cast<bool>(addresses_); }

  EventQueue* events() const { return events_ ? events_.get() : domain_->events(); }
  Time closing_deadline() const { return Clock::now() + options_.links.settings.linger; }

  // Begins to answer peers, unless it has already. Throws Error, and after that for good.
  void start();

  const wire::Address& address() const { return worker(0).name().address; }
  int set_name(const void* address, size_t size);

  // Throws Error if it is too late, or would leave no link.
  void forbid_shared_memory();

  bool started() const { return started_; }

  DevicePolicy device_policy;
  bool caller_reports_losses = false;

 private:
  void open_workers(wire::Address address, size_t count);

  Use<Domain> domain_;
  Use<AddressVector> addresses_;
  Use<EventQueue> events_;
  engine::Worker::Options options_;
  std::vector<std::unique_ptr<engine::Worker>> workers_;
  std::mutex mutex_;  // contexts may be enabled from several threads
  std::atomic<bool> started_ = false;
  bool reuses_port_ = false;
  bool running_ = false;  // the start has succeeded
};

// FI_EP_RDM unless the info says otherwise.
fi_ep_type endpoint_type(const fi_info& info);

}  // namespace weft::provider
