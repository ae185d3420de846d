#include "trace/file_name.hpp"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <ctime>
#include <filesystem>

#include "core/error/report.hpp"

namespace cohort::detail::trace {
namespace {

std::string job_id() {
  for (const char* variable : {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"}) {
    const char* const value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::to_string(getpid());
}

std::string time_stamp() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y%m%dT%H%M%SZ", gmtime_r(&now, &parts));
  return text.data();
}

std::string expand(std::string_view pattern) {
  std::string text;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] != '%') {
      text += pattern[i];
      continue;
    }
    switch (++i < pattern.size() ? pattern[i] : '\0') {
      case 'j': text += job_id(); break;
      case 't': text += time_stamp(); break;
      case '%': text += '%'; break;
      default: fail("COHORT_TRACE='{}' is not valid: expected j, t or % after a %", pattern);
    }
  }
  return text;
}

}  // namespace

std::string with_infix(const std::string& path, std::string_view infix) {
  std::filesystem::path result = path;
  return result.replace_filename(result.stem().string() + std::string(infix) +
                                 result.extension().string());
}

std::string file_name(std::string_view pattern, std::string_view infix) {
  namespace fs = std::filesystem;
  fs::path path = expand(pattern);
  std::error_code error;
  if (!fs::is_directory(path, error)) path = with_infix(path, infix);
  // The program may change its directory, and a link should stay one.
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? path : resolved;
}

}  // namespace cohort::detail::trace
