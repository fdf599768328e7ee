// Serves a file block by block, to clients that come and go and may die at any time. There is no
// launcher: the server's address travels in a file.
//
//   block_transfer serve ADDRESS_FILE DATA_FILE     until it is interrupted
//   block_transfer fetch ADDRESS_FILE > COPY
#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>
#include <unordered_map>
#include <vector>

#include <weft/weft.hpp>

namespace {

using namespace std::chrono_literals;

constexpr std::size_t kBlockSize = 256 << 10;

enum Id : weft::HandlerId {
  kOpen,   // to the server: the handle of a region to put the first block in
  kRead,   // to the server: the offset of the next block to put there
  kReady,  // to the client: the block's size, which is 0 past the end
};

volatile std::sig_atomic_t interrupted = 0;

std::vector<char> read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  return {std::istreambuf_iterator<char>(file), {}};
}

// It is renamed into place, so that no client reads half an address.
void write_file(const std::string& path, std::span<const std::byte> bytes) {
  const std::string draft = path + ".new";
  std::ofstream file(draft, std::ios::binary);
  file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  file.close();
  if (!file || std::rename(draft.c_str(), path.c_str()) != 0) {
    throw std::runtime_error("cannot write " + path);
  }
}

class Server {
 public:
  explicit Server(std::vector<char> contents) : contents_(std::move(contents)) {
    handle(kOpen, &Server::open);
    handle(kRead, &Server::read);
  }

  void run(const std::string& address_file) {
    write_file(address_file, context_.address());
    while (interrupted == 0) context_.progress_for(100ms);
  }

 private:
  // A bad request ends that client, and not the server.
  void handle(Id id, void (Server::*method)(const weft::Message&)) {
    context_.on(id, [this, method](const weft::Message& message) {
      try {
        (this->*method)(message);
      } catch (const weft::Exception& error) {
        drop(message.source(), error.what());
      }
    });
  }

  // Every request gets an answer, so the server always has something under way toward a client.
  void open(const weft::Message& message) {
    windows_[message.source()] = transport_.attach(message.source(), message.data());
    put_block(message.source(), 0);
  }

  void read(const weft::Message& message) {
    put_block(message.source(), std::min(message.as<std::size_t>(), contents_.size()));
  }

  void put_block(weft::Peer client, std::size_t offset) {
    const std::size_t size = std::min(kBlockSize, contents_.size() - offset);
    context_.put(windows_[client], 0, region_.slice(offset, size))
        .then([this, client, size](const weft::Status& status) {
          if (!status.ok()) return drop(client, status.message());
          if (windows_.contains(client)) announce(client, size);
        });
  }

  // The answer is also how the server finds out that a client has died.
  void announce(weft::Peer client, std::size_t size) {
    context_.send(client, kReady, weft::view(size)).then([=, this](const weft::Status& status) {
      if (!status.ok()) return drop(client, status.message());
      if (size == 0) drop(client, "it has the whole file");
    });
  }

  void drop(weft::Peer client, const std::string& reason) {
    windows_.erase(client);
    transport_.remove_peer(client);
    std::fprintf(stderr, "a client is gone, leaving %zu: %s\n", windows_.size(), reason.c_str());
  }

  std::vector<char> contents_;
  weft::Transport transport_;
  weft::Context& context_ = transport_.context();
  weft::Region region_ = transport_.register_memory(contents_, weft::Access::kLocalRead);
  std::unordered_map<weft::Peer, weft::RemoteRegion> windows_;
};

void fetch(const std::string& address_file) {
  const std::vector<char> address = read_file(address_file);
  std::vector<char> window(kBlockSize);
  weft::Transport transport;
  weft::Context& context = transport.context();
  const weft::Peer server = transport.add_peer(std::as_bytes(std::span(address)));
  const weft::Region region = transport.register_memory(window, weft::Access::kRemoteWrite);

  std::size_t offset = 0;
  bool finished = false;
  context.on(kReady, [&](const weft::Message& message) {
    const std::size_t size = std::min(message.as<std::size_t>(), window.size());
    if (std::fwrite(window.data(), 1, size, stdout) != size || std::fflush(stdout) != 0) {
      throw std::runtime_error("cannot write the copy");
    }
    offset += size;
    finished = size == 0;
    if (!finished) context.post(server, kRead, weft::view(offset));
  });

  context.send(server, kOpen, region.handle()).wait();
  while (!finished) {
    if (context.progress_for(30s) == 0) throw std::runtime_error("the server stopped answering");
  }
}

}  // namespace

int main(int count, char** arguments) try {
  const std::vector<std::string> words(arguments + 1, arguments + count);
  if (words.size() == 3 && words[0] == "serve") {
    Server server(read_file(words[2]));
    for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { interrupted = 1; });
    server.run(words[1]);
  } else if (words.size() == 2 && words[0] == "fetch") {
    fetch(words[1]);
  } else {
    std::fputs("usage: block_transfer serve ADDRESS_FILE DATA_FILE | fetch ADDRESS_FILE\n", stderr);
    return 2;
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "block_transfer: %s\n", error.what());
  return 1;
}
