#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <cohort/tensor/tensor.hpp>

#include "checkpoint/context.hpp"
#include "checkpoint/manifest.hpp"
#include "io/file.hpp"

// One rank's file: safetensors, whose last tensor is a table of the checksums of the blocks before
// it. So a reader verifies what it reads without reading the rest. Errors name the file.

namespace cohort::detail::checkpoint {

/// `count` elements of an array of `shape`, from the `first` on.
struct Piece {
  std::string name;
  Shape shape;
  std::int64_t first = 0;
  std::int64_t count = 0;
  Tensor source;
  std::int64_t skipped = 0;  ///< Elements of `source` before the piece.
};

/// Returns once the file is on disk.
ShardRecord write_shard(const std::filesystem::path& path, std::vector<Piece> pieces,
                        const Heartbeat& heartbeat);

/// A hash of the dtype, the shape and every element.
std::uint64_t hash_values(const Tensor& values, const Heartbeat& heartbeat);

class ShardReader {
 public:
  /// Checks the size, the table and the header.
  ShardReader(std::filesystem::path path, const ShardRecord& record, Heartbeat heartbeat);

  /// Where a piece is.
  struct Place {
    Layout whole;
    std::int64_t first = 0;
    std::uint64_t offset = 0;  ///< In the file.
    std::uint64_t bytes = 0;
  };

  const std::map<std::string, Place>& places() const noexcept { return places_; }

  /// The piece that the manifest says is here. Throws if the header says otherwise.
  const Place& expect(const std::string& name, const Layout& whole, std::int64_t first,
                      std::int64_t count) const;

  /// Fills `to` from a piece, starting `skipped` bytes into it.
  void read(const Place& place, std::uint64_t skipped, std::span<std::byte> to);

  void verify();

 private:
  void read_header();
  void read_bytes(std::uint64_t offset, std::span<std::byte> to);
  void read_block(std::uint64_t index, std::span<std::byte> to) const;

  std::filesystem::path path_;
  ShardRecord record_;
  Heartbeat heartbeat_;
  std::optional<io::InputFile> file_;
  std::vector<std::uint64_t> table_;
  std::uint64_t covered_ = 0;  ///< The bytes before the table.
  std::map<std::uint64_t, std::vector<std::byte>> recent_blocks_;
  std::map<std::string, Place> places_;
};

}  // namespace cohort::detail::checkpoint
