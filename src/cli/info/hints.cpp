#include "cli/info/hints.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "base/parse.hpp"
#include "cli/common/providers.hpp"
#include "cli/common/text.hpp"

namespace weft::cli::info {
namespace {

struct Constant {
  std::string name;
  uint64_t value;
};

// The constants of one kind, named by the libfabric that is loaded, so that newer ones work too.
class EnumNames {
 public:
  constexpr EnumNames(fi_type type, const char* prefix) : type_(type), prefix_(prefix) {}

  std::string name_of(uint64_t value) const {
    const auto narrow = static_cast<uint32_t>(value);
    const bool wide = type_ == FI_TYPE_CAPS || type_ == FI_TYPE_MODE;
    return libfabric_text(wide ? static_cast<const void*>(&value) : &narrow, type_);
  }

  // In any letter case, and with or without its prefix.
  Constant find(std::string_view word) const {
    Strings names;
    for (const Constant& constant : all()) {
      for (const char* prefix : {"", "FI_", prefix_}) {
        if (equal_ignoring_case(constant.name, std::string(prefix).append(word))) return constant;
      }
      names.push_back(constant.name);
    }
    throw UsageError(fmt::format("'{}' is none of {}", word, join(names, ", ")));
  }

  // Separated as on a command line, or as in C.
  std::vector<Constant> find_each(std::string list) const {
    std::ranges::replace(list, '|', ',');
    std::vector<Constant> found;
    for (const std::string& word : split_list(list)) found.push_back(find(word));
    if (found.empty()) find("");
    return found;
  }

 private:
  std::vector<Constant> all() const {
    const bool enumeration = type_ == FI_TYPE_EP_TYPE || type_ == FI_TYPE_THREADING;
    std::vector<Constant> constants;
    for (unsigned place = 0; place < 64; ++place) {
      const uint64_t value = enumeration ? place : uint64_t{1} << place;
      std::string name = name_of(value);
      if (name.starts_with("FI_")) constants.push_back({name.substr(0, name.find(',')), value});
    }
    return constants;
  }

  fi_type type_;
  const char* prefix_;
};

constexpr EnumNames kCaps(FI_TYPE_CAPS, "FI_");
constexpr EnumNames kModes(FI_TYPE_MODE, "FI_");
constexpr EnumNames kRegistrationModes(FI_TYPE_MR_MODE, "FI_MR_");
constexpr EnumNames kEndpointTypes(FI_TYPE_EP_TYPE, "FI_EP_");
constexpr EnumNames kThreadings(FI_TYPE_THREADING, "FI_THREAD_");

// For an option whose last use counts.
void replace(std::vector<Hint>& hints, Hint hint) {
  std::erase_if(hints, [&](const Hint& earlier) { return earlier.option == hint.option; });
  hints.push_back(std::move(hint));
}

// The option `name` lists bits that the caller tolerates. `field` finds them in an fi_info.
auto tolerance(std::vector<Hint>& hints, const char* name, const EnumNames& words, auto field) {
  return [=, &hints, &words](Text list) {
    uint64_t bits = 0;
    if (trim(list) != "0" && !equal_ignoring_case(trim(list), "none")) {
      for (const Constant& constant : words.find_each(list)) bits |= constant.value;
    }
    replace(hints,
            {name, bits == 0 ? "none" : words.name_of(bits),
             [=](fi_info& asked) { *field(asked) = bits; },
             [=, &words](const fi_info& entry) { return words.name_of(*field(entry) & ~bits); }});
  };
}

// The option `name` chooses one value of an enumeration.
template <class Enum>
auto choice(std::vector<Hint>& hints, const char* name, const EnumNames& words,
            Enum* (*field)(fi_info&)) {
  return [=, &hints, &words](Text word) {
    const Constant constant = words.find(trim(word));
    replace(hints, {name, constant.name,
                    [=](fi_info& asked) { *field(asked) = static_cast<Enum>(constant.value); }});
  };
}

}  // namespace

std::vector<Option> hint_options(std::vector<Hint>& hints) {
  const auto type = +[](fi_info& info) { return &info.ep_attr->type; };
  const auto threading = +[](fi_info& info) { return &info.domain_attr->threading; };
  const auto mr_mode = [](auto& info) { return &info.domain_attr->mr_mode; };
  const auto mode = [](auto& info) { return &info.mode; };
  return {{"-c,--caps", "LIST", "Capabilities to ask for, such as tagged,rma or 'FI_MSG|FI_HMEM'",
           [&](Text list) {
             for (const Constant& cap : kCaps.find_each(list)) {
               hints.push_back(
                   {"--caps", cap.name, [cap](fi_info& asked) { asked.caps |= cap.value; }});
             }
           }},
          {"-t,--ep-type", "TYPE", "The endpoint type: rdm, msg or dgram",
           choice(hints, "--ep-type", kEndpointTypes, type)},
          {"--mr-mode", "LIST",
           "Registration modes that the program copes with, or none (default: all)",
           tolerance(hints, "--mr-mode", kRegistrationModes, mr_mode)},
          {"-m,--mode", "LIST", "Modes that the program copes with, or none (default: all)",
           tolerance(hints, "--mode", kModes, mode)},
          {"--threading", "MODEL", "The threading model, such as safe or domain",
           choice(hints, "--threading", kThreadings, threading)},
          {"-d,--domain", "NAME", "The domain, such as eth0", [&](Text name) {
             replace(hints, {"--domain", name, [name](fi_info& asked) {
                               asked.domain_attr->name = strdup(name.c_str());
                             }});
           }}};
}

}  // namespace weft::cli::info
