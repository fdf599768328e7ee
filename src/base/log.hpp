#pragma once

#include <fmt/core.h>

#include <string>

namespace weft::log {

enum class Level { kWarn, kInfo };

// Where lines go. The provider points this at libfabric's log; until then they are dropped.
struct Sink {
  bool (*enabled)(Level) = nullptr;
  void (*write)(Level, const std::string&) = nullptr;
};

// `sink` must outlive its use. Null drops the lines again.
void set_sink(const Sink* sink);

void write(Level level, fmt::string_view format, fmt::format_args args) noexcept;

void print_line(fmt::string_view format, fmt::format_args args) noexcept;

// One line on standard error, whatever the log's level, for what a user must not miss.
template <class... Args>
void alert(fmt::format_string<Args...> format, Args&&... args) {
  print_line(format, fmt::make_format_args(args...));
}

template <class... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kWarn, format, fmt::make_format_args(args...));
}

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::kInfo, format, fmt::make_format_args(args...));
}

}  // namespace weft::log
