// Text in aligned columns. Every cell is escaped, so it may come from a peer or a device.
#pragma once

#include <optional>

#include "cli/common/terminal.hpp"
#include "cli/common/text.hpp"

namespace weft::cli {

class Table {
 public:
  struct Cell {
    Cell(const char* words) : text(words) {}
    Cell(std::string words, std::optional<Style> look = {}) : text(std::move(words)), style(look) {}

    std::string text;
    std::optional<Style> style;
  };

  // A heading that starts with '>' aligns its column to the right.
  explicit Table(const Strings& headings = {});

  // A row's last cell does not widen its column unless that is aligned to the right.
  void add(std::vector<Cell> row);

  // For standard output, each without its newline.
  Strings lines() const;
  void print() const;

 private:
  bool flush_right(size_t column) const { return column < figures_.size() && figures_[column]; }

  std::vector<bool> figures_;
  std::vector<std::vector<Cell>> rows_;
};

}  // namespace weft::cli
