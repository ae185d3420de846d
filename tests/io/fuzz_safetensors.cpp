// A libFuzzer target: see scripts/fuzz.sh. Any file must give tensors or an IoError, and the header
// that Cohort would write for those tensors must read back.

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include <cohort/core/error.hpp>
#include <cohort/io/safetensors.hpp>

#include "io/safetensors_header.hpp"

namespace {

using namespace cohort;

void load_any(const std::string& bytes) {
  static const int file = memfd_create("fuzz", 0);
  static const std::string path = "/proc/self/fd/" + std::to_string(file);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) {
    std::abort();
  }
  NamedTensors tensors;
  try {
    tensors = load_safetensors(path);
  } catch (const IoError&) {
    return;
  }
  std::uint64_t data_bytes = 0;
  for (const NamedTensor& named : tensors) data_bytes += named.tensor.layout().nbytes();
  const std::string text =
      detail::io::format_header(detail::io::plan_header(tensors, load_safetensors_metadata(path)));
  if (detail::io::format_header(detail::io::parse_header(text, data_bytes)) != text) std::abort();
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::string bytes(reinterpret_cast<const char*>(data), size);
  load_any(bytes);

  // Most edits spoil the header's length, so try again with one that ends at its last brace.
  const std::size_t brace = bytes.rfind("}}");
  if (brace == std::string::npos || brace < 8) return 0;
  const std::uint64_t length = std::min(bytes.find_first_not_of(' ', brace + 2), size) - 8;
  bytes.replace(0, sizeof length, reinterpret_cast<const char*>(&length), sizeof length);
  load_any(bytes);
  return 0;
}
