#include "core/os/environment.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <cmath>
#include <cstdlib>
#include <initializer_list>
#include <locale>
#include <sstream>
#include <string_view>

#include "core/error/report.hpp"

namespace cohort::detail::inline core {
namespace {

using Text = std::string_view;

struct Unit {
  Text suffix;
  double factor;
};

std::string lower(Text text) {
  std::string result;
  for (const unsigned char letter : text) {
    if (std::isspace(letter) == 0) result += static_cast<char>(std::tolower(letter));
  }
  return result;
}

/// A positive number followed by one of `units`.
std::optional<double> quantity(Text text, std::initializer_list<Unit> units) {
  const std::string plain = lower(text);
  const std::size_t length = std::min(plain.find_first_not_of("0123456789.e+-"), plain.size());
  // libc++ has no `from_chars` for reals before release 20.
  std::istringstream digits(plain.substr(0, length));
  digits.imbue(std::locale::classic());
  double number = 0;
  if (!(digits >> number) || !digits.eof() || number <= 0) return {};
  for (const Unit& unit : units) {
    if (unit.suffix == Text(plain).substr(length)) return number * unit.factor;
  }
  return {};
}

std::optional<std::chrono::nanoseconds> duration(Text text) {
  if (lower(text) == "never") return std::chrono::nanoseconds::max();
  const auto seconds = quantity(text, {{"", 1}, {"ms", 1e-3}, {"s", 1}, {"min", 60}, {"h", 3600}});
  if (!seconds) return {};
  return std::chrono::nanoseconds(static_cast<std::int64_t>(std::clamp(*seconds * 1e9, 1.0, 9e18)));
}

template <class T>
std::optional<T> whole(std::optional<double> number, double most = 0x7fffffff) {
  if (!number || *number != std::floor(*number) || *number > most) return {};
  return static_cast<T>(*number);
}

std::optional<int> choice(Text text, std::initializer_list<Text> names) {
  const auto* found = std::find(names.begin(), names.end(), lower(text));
  if (found == names.end()) return {};
  return static_cast<int>(found - names.begin());
}

std::optional<bool> flag(Text text) {
  const auto index = choice(text, {"0", "1", "off", "on", "false", "true", "no", "yes"});
  if (!index) return {};
  return *index % 2 == 1;
}

struct Variable {
  const char* name;
  const char* expected;
  bool (*parse)(Environment&, Text);
};

template <auto Member, auto Parser>
bool assign(Environment& environment, Text text) {
  return (environment.*Member = Parser(text)).has_value();
}

std::optional<std::string> path(Text text) { return std::string(text); }
std::optional<int> count(Text text) { return whole<int>(quantity(text, {{"", 1}})); }
std::optional<double> size(Text text) {
  return quantity(text, {{"", 1}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}});
}
std::optional<int> ordinal(Text text) { return lower(text) == "0" ? 0 : count(text); }
std::optional<int> event_count(Text text) {
  const std::optional<int> events = ordinal(text);
  return events <= 10'000'000 ? events : std::nullopt;  // A writer holds all of them at once.
}
std::optional<std::size_t> bytes(Text text) { return whole<std::size_t>(size(text)); }
std::optional<std::size_t> many_bytes(Text text) { return whole<std::size_t>(size(text), 0x1p46); }
std::optional<int> thread_level(Text text) {
  return choice(text, {"single", "funneled", "serialized", "multiple"});
}
std::optional<int> simd(Text text) { return choice(text, {"baseline", "avx2", "avx512"}); }

/// Whoever types 0 or 1 here does not want a file of that name.
bool assign_trace(Environment& environment, Text text) {
  if (const std::optional<bool> on = flag(text)) return !*on;
  environment.trace = text;
  return true;
}

constexpr const char* a_duration = "a positive duration such as 90, 500ms, 10min or 2h, or never";
constexpr const char* a_flag = "on or off";

using E = Environment;
constexpr std::array variables{
    Variable{"COHORT_TIMEOUT", a_duration, assign<&E::timeout, duration>},
    Variable{"COHORT_WARN_AFTER", a_duration, assign<&E::warn_after, duration>},
    Variable{"COHORT_SHARED_MEMORY", a_flag, assign<&E::shared_memory, flag>},
    Variable{"COHORT_SHARED_MEMORY_DIRECTORY", "a path", assign<&E::shared_memory_directory, path>},
    Variable{"COHORT_SHARED_MEMORY_RANKS", "a number of ranks, or 0 for no limit",
             assign<&E::shared_memory_ranks, ordinal>},
    Variable{"COHORT_MAX_MESSAGE_BYTES", "a size below 2GiB such as 4096, 64KiB or 1GiB",
             assign<&E::max_message_bytes, bytes>},
    Variable{"COHORT_MPI_ALL_REDUCE", a_flag, assign<&E::mpi_all_reduce, flag>},
    Variable{"COHORT_PROGRESS_THREAD", a_flag, assign<&E::progress_thread, flag>},
    Variable{"COHORT_NCCL", a_flag, assign<&E::nccl, flag>},
    Variable{"COHORT_ONE_SIDED", a_flag, assign<&E::one_sided, flag>},
    Variable{"COHORT_HEAP_BYTES", "a size such as 64MiB or 8GiB",
             assign<&E::heap_bytes, many_bytes>},
    Variable{"COHORT_PINNED_BYTES", "a size such as 64MiB or 8GiB",
             assign<&E::pinned_bytes, many_bytes>},
    Variable{"COHORT_GPU_INDEX", "the number of a visible GPU, from 0", assign<&E::gpu, ordinal>},
    Variable{"COHORT_TRACE", "the name of a file, or off", assign_trace},
    Variable{"COHORT_TRACE_EVENTS", "an integer from 0 to 10000000",
             assign<&E::trace_events, event_count>},
    Variable{"COHORT_TRACE_RANKS", "a positive integer", assign<&E::trace_ranks, count>},
    Variable{"COHORT_THREAD_LEVEL", "single, funneled, serialized or multiple",
             assign<&E::thread_level, thread_level>},
    Variable{"COHORT_FLUSH_DENORMALS", a_flag, assign<&E::flush_denormals, flag>},
    Variable{"COHORT_TASK_FARM", a_flag, assign<&E::task_farm, flag>},
    Variable{"COHORT_SIMD", "baseline, avx2 or avx512", assign<&E::simd, simd>},
};

}  // namespace

Environment read_environment() {
  Environment environment;
  for (const Variable& variable : variables) {
    const char* text = std::getenv(variable.name);
    if (text != nullptr && *text != '\0' && !variable.parse(environment, text)) {
      fail("{}='{}' is not valid: expected {}", variable.name, text, variable.expected);
    }
  }
  return environment;
}

void warn_of_unknown_variables() {
  static std::atomic<bool> warned = false;
  if (warned.exchange(true)) return;
  // Module systems and CMake set these for any package.
  constexpr std::array<Text, 4> locations{"COHORT_ROOT", "COHORT_DIR", "COHORT_HOME",
                                          "COHORT_VERSION"};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const Text name = Text(*entry).substr(0, Text(*entry).find('='));
    const auto named = [&](const Variable& variable) { return name == variable.name; };
    if (!name.starts_with("COHORT_") || std::ranges::any_of(variables, named) ||
        std::ranges::count(locations, name) > 0) {
      continue;
    }
    std::string known;
    for (const Variable& variable : variables) known += fmt::format(" {}", variable.name);
    warn(
        fmt::format("{} is not a Cohort setting and is ignored. The settings are:{}", name, known));
  }
}

}  // namespace cohort::detail::inline core
