#include <cohort/serial/description.hpp>

#include <cxxabi.h>

#include <bit>
#include <cstdlib>
#include <memory>

#include "core/os/hash.hpp"

namespace cohort::detail {
namespace {

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
}

/// Removes every template argument that starts with `opening`, which ends in '<'.
void drop_argument(std::string& name, std::string_view opening) {
  for (auto at = name.find(opening); at != std::string::npos; at = name.find(opening, at)) {
    std::size_t end = at + opening.size();
    for (int depth = 1; depth > 0 && end < name.size(); ++end) {
      depth += (name[end] == '<') - (name[end] == '>');
    }
    name.erase(at, end - at);
  }
}

}  // namespace

// The mangled name is fixed by the Itanium ABI, where __PRETTY_FUNCTION__ differs by compiler.
std::string readable_name(const std::type_info& type) {
  const std::unique_ptr<char, decltype(&std::free)> demangled(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), &std::free);
  std::string name = demangled ? demangled.get() : type.name();
  for (const char* noise : {"__cxx11::", "__1::", "_V2::", "(anonymous namespace)::"}) {
    replace_all(name, noise, "");
  }
  replace_all(name, " >", ">");
  for (const char* usual : {", std::allocator<", ", std::char_traits<", ", std::less<",
                            ", std::hash<", ", std::equal_to<", ", std::default_delete<"}) {
    drop_argument(name, usual);
  }
  replace_all(name, "std::basic_string<char>", "std::string");
  return name;
}

void Description::word(std::string_view text) noexcept {
  info_.fingerprint = hash_of(info_.fingerprint, text);
}

void Description::number(std::uint64_t value) noexcept {
  info_.fingerprint = hash_of(info_.fingerprint, value);
}

TypeInfo Description::finish(const std::type_info& type) {
  number(std::endian::native == std::endian::little);  // Numbers travel as they lie in memory.
  info_.name = readable_name(type);
  return std::move(info_);
}

}  // namespace cohort::detail
