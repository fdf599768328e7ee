#include "cli/common/document.hpp"

#include "cli/common/installation.hpp"

namespace weft::cli {

void print_document(const std::string& error, const std::vector<Json::Member>& report) {
  std::vector<Json::Member> members = {{"ok", error.empty()},
                                       {"error", Json::or_null(error)},
                                       {"weft_version", weft_version()},
                                       {"libfabric_version", libfabric_version()}};
  members.insert(members.end(), report.begin(), report.end());
  Json::object(members).print();
}

}  // namespace weft::cli
