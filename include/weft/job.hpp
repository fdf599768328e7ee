#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include <weft/buffer.hpp>
#include <weft/export.hpp>

namespace weft {

class Context;

// The processes that mpirun or srun started together, as PMIx describes them.
//
// Every rank must make the same collective calls in the same order, one at a time: barrier,
// exchange, and opening a Transport with the job. A call that fails on a rank still takes part,
// and throws afterwards, so the ranks stay in step.
class WEFT_API Job {
 public:
  // Throws Exception with Code::kLauncher if no PMIx server started this process.
  Job();
  Job(Job&&) noexcept;
  Job& operator=(Job&&) noexcept;
  ~Job();

  std::uint32_t rank() const;
  std::uint32_t size() const;
  std::uint32_t local_rank() const;  // among the job's processes on this host

  // Flushes the context, then progresses it until every rank has done the same.
  void barrier(Context& context);

  // A barrier that also returns each rank's bytes, by rank.
  std::vector<std::vector<std::byte>> exchange(Context& context, ConstBuffer mine);

  // The same for a rank that has no context, as when its transport did not open.
  void barrier();
  std::vector<std::vector<std::byte>> exchange(ConstBuffer mine);

 private:
  friend class Transport;

  const std::shared_ptr<client::Launcher>& launcher() const;

  std::shared_ptr<client::Launcher> launcher_;
};

}  // namespace weft
