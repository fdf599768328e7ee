// Each rank writes a greeting into the next one's memory: mpirun -n 4 hello_put
#include <array>
#include <cstdio>
#include <string>

#include <weft/weft.hpp>

int main() try {
  weft::Job job;
  weft::Transport transport(job);
  weft::Context& context = transport.context();

  std::array<char, 64> inbox{};
  const weft::Region region = transport.register_memory(inbox, weft::Access::kRemoteWrite);
  const auto handles = job.exchange(context, region.handle());

  const unsigned next = (job.rank() + 1) % job.size();
  const weft::RemoteRegion theirs = transport.attach(transport.peer(next), handles[next]);
  const std::string greeting = "hello from rank " + std::to_string(job.rank());
  context.put(theirs, 0, greeting).wait();

  job.barrier(context);
  std::printf("rank %u of %u got \"%s\"\n", job.rank(), job.size(), inbox.data());
} catch (const std::exception& error) {
  std::fprintf(stderr, "hello_put: %s\n", error.what());
  return 1;
}
