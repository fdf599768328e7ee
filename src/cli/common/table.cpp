#include "cli/common/table.hpp"

#include <algorithm>

namespace weft::cli {
namespace {

// In UTF-8 characters.
size_t width_of(const std::string& text) {
  return static_cast<size_t>(
      std::ranges::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; }));
}

}  // namespace

Table::Table(const Strings& headings) {
  std::vector<Cell> row;
  for (const std::string& heading : headings) {
    figures_.push_back(heading.starts_with('>'));
    row.emplace_back(heading.substr(figures_.back() ? 1 : 0), Style::kBold);
  }
  if (!row.empty()) add(std::move(row));
}

void Table::add(std::vector<Cell> row) {
  for (Cell& cell : row) cell.text = printable(cell.text);
  rows_.push_back(std::move(row));
}

Strings Table::lines() const {
  std::vector<size_t> widths;
  for (const std::vector<Cell>& row : rows_) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      if (column + 1 == row.size() && !flush_right(column)) break;
      widths[column] = std::max(widths[column], width_of(row[column].text));
    }
  }
  Strings result;
  for (const std::vector<Cell>& row : rows_) {
    std::string& line = result.emplace_back();
    for (size_t column = 0; column < row.size(); ++column) {
      const Cell& cell = row[column];
      const size_t spare = widths[column] - std::min(widths[column], width_of(cell.text));
      if (flush_right(column)) line.append(spare, ' ');
      line += cell.style ? styled(stdout, *cell.style, cell.text) : cell.text;
      line.append(flush_right(column) ? 2 : spare + 2, ' ');
    }
    line.erase(line.find_last_not_of(' ') + 1);
  }
  return result;
}

void Table::print() const {
  for (const std::string& line : lines()) std::puts(line.c_str());
}

}  // namespace weft::cli
