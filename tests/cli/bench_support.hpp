#pragma once

#include "cli/process.hpp"

namespace weft::test {

inline constexpr const char* kLoopback = "127.0.0.1";

// The arguments of a short, unpinned and patient run. `options` may override any of that.
inline Words quick_bench(const Words& options) {
  Words words = {"bench", "--duration", "1ms", "-r", "1", "--cpus", "none", "--timeout", "60"};
  words.insert(words.end(), options.begin(), options.end());
  return words;
}

// `weft bench --listen` on a free loopback port.
class Listener : public Process {
 public:
  explicit Listener(Words options = {}) : Process(command(std::move(options))) {}

  std::string port() const {
    const std::string line = await_err("\n");
    return std::to_string(std::stoi(line.substr(line.find("port ") + 5)));
  }

 private:
  static Words command(Words options) {
    options.insert(options.begin(), {"--listen", "--bind", kLoopback, "--port", "0"});
    return weft(quick_bench(options));
  }
};

}  // namespace weft::test
