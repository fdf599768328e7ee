#include "link/tcp/direct_reads.hpp"

#include <algorithm>

namespace weft::link::tcp {

ReadSource::Unexposed ReadSource::unexpose(uint64_t key) {
  const auto found = exposed_.find(key);
  if (found == exposed_.end()) return {};
  Unexposed result{found->second.memory.size(), found->second.requested};
  result.unsent = result.requested && found->second.serial >= requests_ - queue_.size();
  exposed_.erase(found);
  if (result.requested) --requested_;
  return result;
}

void ReadSource::revoke() {
  exposed_.clear();
  queue_ = {};
  requested_ = 0;
}

bool ReadSource::on_request(const wire::ReadRequest& request) {
  const auto found = exposed_.find(request.key);
  if (found == exposed_.end()) return false;
  Exposed& buffer = found.value();
  if (buffer.requested || request.size > buffer.memory.size() ||
      request.offset > buffer.memory.size() - request.size) {
    return false;
  }
  queue_.push_back(buffer.memory.subspan(request.offset, request.size));
  buffer.requested = true;
  buffer.serial = requests_++;
  ++requested_;
  return true;
}

ConstBytes ReadSource::next_part(size_t most) {
  if (queue_.empty()) return {};
  ConstBytes& left = queue_.front();
  const ConstBytes part = left.first(std::min(most, left.size()));
  left = left.subspan(part.size());
  return part;
}

}  // namespace weft::link::tcp
