#include "behaviour/rig/queue.hpp"

#include <rdma/fi_errno.h>

#include <algorithm>
#include <stdexcept>
#include <thread>
#include <vector>

namespace weft::behaviour {
namespace {

thread_local std::vector<fid_cq*> driven;

std::string describe(const Completion& entry) {
  testing::Message text;
  text << "id " << entry.id << ", " << entry.size << " bytes, error " << entry.error << " '"
       << entry.text << "', flags 0x" << std::hex << entry.flags << ", tag 0x" << entry.tag;
  return text.GetString();
}

Completion read_error(fid_cq* cq) {
  char detail[512];
  fi_cq_err_entry entry{.err_data = detail, .err_data_size = sizeof detail};
  const ssize_t result = fi_cq_readerr(cq, &entry, 0);
  check(result, "fi_cq_readerr");
  if (result != 1 || entry.err <= 0) throw std::runtime_error("an error entry without an error");
  char room[512] = "";
  const char* text = fi_cq_strerror(cq, entry.prov_errno, entry.err_data, room, sizeof room);
  return {.id = reinterpret_cast<uintptr_t>(entry.op_context),
          .flags = entry.flags,
          .size = entry.len,
          .buffer = entry.buf,
          .data = entry.data,
          .tag = entry.tag,
          .error = entry.err,
          .overflow = entry.olen,
          .text = text != nullptr ? text : ""};
}

}  // namespace

void check(ssize_t result, const char* call) {
  if (result >= 0) return;
  throw std::runtime_error(std::string(call) + " returned " + std::to_string(result) + ": " +
                           fi_strerror(static_cast<int>(-result)));
}

void drive_queues() {
  for (fid_cq* cq : driven) fi_cq_read(cq, nullptr, 0);
}

void drive_for(Clock::duration time) {
  const Clock::time_point end = Clock::now() + time;
  wait_until(
      "a pause", [&] { return Clock::now() >= end; }, time + kWaitTimeout);
}

void wait_until(const char* what, const std::function<bool()>& done, Clock::duration timeout) {
  const Clock::time_point deadline = Clock::now() + timeout;
  for (size_t turn = 1; !done(); ++turn) {
    if (Clock::now() > deadline) throw std::runtime_error(std::string("gave up on ") + what);
    drive_queues();
    // Whoever we wait for may need this core.
    if (turn % 64 == 0) std::this_thread::sleep_for(20us);
  }
}

void post(const std::function<ssize_t()>& call) {
  ssize_t result = 0;
  wait_until("a call that returns -FI_EAGAIN", [&] { return (result = call()) != -FI_EAGAIN; });
  check(result, "posting an operation");
}

testing::AssertionResult Completion::mentions(const std::string& words) const {
  if (text.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "no '" << words << "' in: " << describe(*this);
}

Queue::Queue(fid_cq* opened) : cq(opened) {
  driven.push_back(cq);
}

Queue::~Queue() {
  std::erase(driven, cq);
}

std::optional<Completion> Queue::read() {
  fi_cq_tagged_entry entry{};
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  const ssize_t result = fi_cq_readfrom(cq, &entry, 1, &source);
  if (result == -FI_EAGAIN) return std::nullopt;
  // A peer in this process may have done its part on its progress thread. ThreadSanitizer cannot
  // see that a link orders that before this entry, but it does see the hand-over of the endpoint.
  drive_queues();
  if (result == -FI_EAVAIL) return read_error(cq);
  check(result, "fi_cq_readfrom");
  return Completion{.id = reinterpret_cast<uintptr_t>(entry.op_context),
                    .flags = entry.flags,
                    .size = entry.len,
                    .buffer = entry.buf,
                    .data = entry.data,
                    .tag = entry.tag,
                    .source = source};
}

std::optional<Completion> Queue::poll() {
  if (kept_.empty()) return read();
  Completion entry = std::move(kept_.front());
  kept_.pop_front();
  return entry;
}

Completion Queue::next(Clock::duration timeout) {
  Completion result;
  const auto arrived = [&] {
    std::optional<Completion> entry = poll();
    if (entry) result = std::move(*entry);
    return entry.has_value();
  };
  wait_until("a completion", arrived, timeout);
  return result;
}

Completion Queue::take(uintptr_t id) {
  auto found = std::find_if(kept_.begin(), kept_.end(),
                            [&](const Completion& entry) { return entry.id == id; });
  if (found == kept_.end()) {
    wait_until("a certain completion", [&] {
      std::optional<Completion> entry = read();
      return entry && kept_.emplace_back(std::move(*entry)).id == id;
    });
    found = kept_.end() - 1;
  }
  Completion entry = std::move(*found);
  kept_.erase(found);
  return entry;
}

Completion Queue::success() {
  Completion entry = next();
  if (entry.error != 0) throw std::runtime_error("an operation failed: " + describe(entry));
  return entry;
}

Completion Queue::failure() {
  Completion entry = next();
  if (entry.error == 0) throw std::runtime_error("an operation did not fail: " + describe(entry));
  return entry;
}

void Queue::successes(size_t count) {
  for (size_t i = 0; i < count; ++i) success();
}

testing::AssertionResult Queue::stays_empty(Clock::duration time) {
  drive_for(time);
  const std::optional<Completion> entry = poll();
  if (!entry) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the queue holds: " << describe(*entry);
}

}  // namespace weft::behaviour
