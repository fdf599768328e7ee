#include <cstdio>

#include <weft/weft.hpp>

int main() {
  weft::Transport transport;
  weft::Context& context = transport.context();
  int word = 40;
  const weft::Region region =
      transport.register_memory(weft::view(word), weft::Access::kRemoteReadWrite);
  const weft::Peer self = transport.add_peer(context.address());
  context.add<int>(transport.attach(self, region.handle()), 0, 2).wait();
  std::printf("%s %d\n", transport.provider().c_str(), word);

  // Which copy of the plug-in that was.
  std::FILE* maps = std::fopen("/proc/self/maps", "r");
  for (int each = 0; (each = std::fgetc(maps)) != EOF;) std::putchar(each);
}
