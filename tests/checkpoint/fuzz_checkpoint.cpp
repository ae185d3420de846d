// A libFuzzer target: see scripts/fuzz.sh. An input that starts with a brace is the manifest of the
// fixture's shards. Any other is a shard of up to one block, which gets the checksums that let it
// through to the parser.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "checkpoint/stored_checkpoint.hpp"

#ifndef FIXTURE_DIRECTORY
#define FIXTURE_DIRECTORY "tests/fixtures"
#endif

namespace {

using namespace cohort;
using namespace cohort::detail;

void read_manifest(std::string_view text) {
  checkpoint::StoredCheckpoint stored(FIXTURE_DIRECTORY "/checkpoint/version-1", text, [] {});
  for (const auto& [name, entry] : stored.manifest().entries) {
    checkpoint::EntryReader in(stored, name, {entry.first_holder});
    for (const std::string& key : in.keys()) {
      const std::int64_t count = in.get(key).numel();
      in.get_slice(key, count / 2, count - count / 2);
    }
  }
}

void read_shard(std::string bytes) {
  if (bytes.size() < 17) return;
  const std::size_t covered = bytes.size() - sizeof(std::uint64_t);
  const std::uint64_t block = XXH3_64bits(bytes.data(), covered);
  std::memcpy(bytes.data() + covered, &block, sizeof block);
  const io::Descriptor file(memfd_create("shard", 0));
  if (write(file.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) std::abort();
  checkpoint::ShardReader shard(
      fmt::format("/proc/self/fd/{}", file.get()),
      {bytes.size(), XXH3_64bits(bytes.data(), bytes.size()), XXH3_64bits(&block, sizeof block)},
      [] {});
  shard.verify();
  for (const auto& [name, place] : shard.places()) {
    std::vector<std::byte> values(place.bytes);
    shard.read(place, 0, values);
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string bytes(data, data + size);
  try {
    bytes.starts_with('{') ? read_manifest(bytes) : read_shard(bytes);
  } catch (const IoError&) {
    return 0;
  }
  return 0;
}
