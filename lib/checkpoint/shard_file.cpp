#include "checkpoint/shard_file.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <sstream>

#include "core/os/hash.hpp"
#include "gpu/copy.hpp"
#include "io/other_formats.hpp"
#include "io/safetensors_header.hpp"
#include "tensor/shape.hpp"

static_assert(XXH_VERSION_NUMBER >= 800, "XXH3 has been stable since xxHash 0.8");

namespace cohort::detail::checkpoint {
namespace {

using ByteSpan = std::span<const std::byte>;

constexpr const char* table_name = ".checksums";
constexpr std::uint64_t block_bytes = 256 << 10;
constexpr std::uint64_t word = sizeof(std::uint64_t);

constexpr std::uint64_t parts_in(std::uint64_t bytes, std::uint64_t part) noexcept {
  return (bytes + part - 1) / part;
}

std::uint64_t checksum(ByteSpan bytes) noexcept { return XXH3_64bits(bytes.data(), bytes.size()); }

class RunningChecksum {
 public:
  RunningChecksum() noexcept { XXH3_64bits_reset(&state_); }
  void add(ByteSpan bytes) noexcept { XXH3_64bits_update(&state_, bytes.data(), bytes.size()); }
  std::uint64_t value() const noexcept { return XXH3_64bits_digest(&state_); }

 private:
  XXH3_state_t state_{};
};

/// Hands some elements to `sink` in host memory, a few megabytes at a time.
template <class Sink>
void stream(const Tensor& source, std::int64_t skipped, std::int64_t count, const Sink& sink) {
  constexpr std::size_t chunk_bytes = 8 << 20;
  const Tensor packed = kernels::contiguous(source);
  const ConstView all = packed.view();
  const std::size_t width = size_of(all.dtype());
  ByteSpan left(static_cast<const std::byte*>(all.data()) + skipped * width, count * width);
  const bool on_host = all.device() == Device::cpu;
  const Block staging =
      on_host ? Block() : host_pool().allocate(std::min(chunk_bytes, left.size()));
  while (!left.empty()) {
    const ByteSpan chunk = left.first(std::min(chunk_bytes, left.size()));
    if (!on_host) gpu::pack(staging.data.get(), as_view(chunk).on(all.device(), all.stream()));
    sink(on_host ? chunk : ByteSpan(staging.data.get(), chunk.size()));
    left = left.subspan(chunk.size());
  }
}

/// Writes a file and its table, hashing each block while it is in cache.
class BlockWriter {
 public:
  BlockWriter(const std::filesystem::path& path, const Heartbeat& heartbeat)
      : file_(path), heartbeat_(&heartbeat) {
    buffer_.reserve(4 * block_bytes);
  }

  void write(ByteSpan bytes) {
    while (!bytes.empty()) {
      const ByteSpan part = bytes.first(std::min(bytes.size(), 4 * block_bytes - buffer_.size()));
      buffer_.insert(buffer_.end(), part.begin(), part.end());
      bytes = bytes.subspan(part.size());
      if (buffer_.size() == 4 * block_bytes) drain();
    }
  }

  ShardRecord finish() {
    drain();
    const ByteSpan table = std::as_bytes(std::span(table_));
    put(table);
    file_.finish();
    return {written_, whole_.value(), checksum(table)};
  }

 private:
  void drain() {
    for (std::size_t at = 0; at < buffer_.size(); at += block_bytes) {
      table_.push_back(checksum({buffer_.data() + at, std::min(block_bytes, buffer_.size() - at)}));
    }
    put(buffer_);
    buffer_.clear();
    // So that the disk works while the next blocks are hashed.
    if (written_ % (8 << 20) == 0) file_.start_flush();
    // A single flush at the end could block, with no heartbeat, for longer than the timeout.
    if (written_ % (256 << 20) == 0) file_.flush();
    (*heartbeat_)();
  }

  void put(ByteSpan bytes) {
    whole_.add(bytes);
    file_.write(bytes.data(), bytes.size());
    written_ += bytes.size();
  }

  RunningChecksum whole_;
  io::OutputFile file_;
  const Heartbeat* heartbeat_;
  std::vector<std::byte> buffer_;
  std::vector<std::uint64_t> table_;
  std::uint64_t written_ = 0;
};

/// What the header's metadata says of a piece that is not stored as the whole array would be.
std::string describe(const Layout& whole, std::int64_t first) {
  return fmt::format("{} from {}", to_string(whole), first);
}

/// Parses what `describe` wrote. Throws `ArgumentError` for an impossible shape.
void locate(const std::string& description, ShardReader::Place& place) {
  std::string words = description;
  std::ranges::replace_if(
      words, [](char letter) { return letter == '[' || letter == ',' || letter == ']'; }, ' ');
  std::istringstream in(words);
  in.imbue(std::locale::classic());
  std::string dtype;
  in >> dtype;
  Shape shape;
  for (std::int64_t extent = 0; in >> extent;) shape.push_back(extent);
  in.clear();
  in >> words >> place.first;
  place.whole = Layout(dtype == "complex128" ? DType::complex128 : place.whole.dtype(), shape);
  if (describe(place.whole, place.first) != description) {
    fail<IoError>("its header describes a piece as '{:.200}'", description);
  }
}

std::string header_of(const std::vector<Piece>& pieces) {
  io::SafetensorsHeader header;
  std::uint64_t offset = 0;
  for (const Piece& piece : pieces) {
    const Layout whole(piece.source.dtype(), piece.shape);
    const std::uint64_t end = offset + piece.count * size_of(whole.dtype());
    io::SafetensorsHeader::Entry entry{piece.name, whole.dtype(), piece.shape, offset, end};
    if (whole.dtype() == DType::complex128) {  // Safetensors has no such dtype.
      entry = {piece.name, DType::float64, {piece.count, 2}, offset, end};
    } else if (piece.count != whole.numel()) {
      entry.shape = {piece.count};
    }
    if (entry.dtype != whole.dtype() || entry.shape != whole.shape()) {
      header.metadata[piece.name] = describe(whole, piece.first);
    }
    header.entries.push_back(std::move(entry));
    offset = end;
  }
  header.entries.emplace_back();
  // The header gives the table's length, and the table covers the header.
  for (std::uint64_t blocks = parts_in(offset, block_bytes);; ++blocks) {
    header.entries.back() = {
        table_name, DType::uint8, {blocks, word}, offset, offset + blocks * word};
    std::string text = io::format_header(header);
    if (parts_in(word + text.size() + offset, block_bytes) == blocks) return text;
  }
}

}  // namespace

ShardRecord write_shard(const std::filesystem::path& path, std::vector<Piece> pieces,
                        const Heartbeat& heartbeat) {
  // The widest first, so that all are aligned, and then in the order in which they are read.
  std::ranges::sort(pieces, {}, [](const Piece& piece) {
    return std::pair(-static_cast<int>(size_of(piece.source.dtype())),
                     std::string_view(piece.name));
  });
  return about(path, [&] {
    const std::string header = header_of(pieces);
    const std::uint64_t length = header.size();
    BlockWriter out(path, heartbeat);
    out.write(std::as_bytes(std::span(&length, 1)));
    out.write(std::as_bytes(std::span(header)));
    for (const Piece& piece : pieces) {
      stream(piece.source, piece.skipped, piece.count, [&](ByteSpan bytes) { out.write(bytes); });
    }
    return out.finish();
  });
}

std::uint64_t hash_values(const Tensor& values, const Heartbeat& heartbeat) {
  Hash hash;
  hash.add(to_string(values.layout()));
  stream(values, 0, values.numel(), [&](ByteSpan bytes) {
    hash.add(checksum(bytes));
    heartbeat();
  });
  return hash.value();
}

ShardReader::ShardReader(std::filesystem::path path, const ShardRecord& record, Heartbeat heartbeat)
    : path_(std::move(path)), record_(record), heartbeat_(std::move(heartbeat)) {
  about(path_, [&] {
    const std::uint64_t size = file_.emplace(path_).size();
    if (size != record.bytes) {
      io::refuse_other_formats(file_->read_start(io::format_signature_bytes),
                               "Put back the file that was saved");
      fail<IoError>("it {}: it has {} bytes, and the manifest says {}",
                    size < record.bytes ? "is truncated" : "has grown", size, record.bytes);
    }
    table_.resize(parts_in(size, block_bytes + word));
    covered_ = size - table_.size() * word;
    file_->read(covered_, table_.data(), table_.size() * word);
    if (checksum(std::as_bytes(std::span(table_))) != record.table_hash ||
        parts_in(covered_, block_bytes) != table_.size()) {
      fail<IoError>("it is corrupt: its table of checksums is not the one in the manifest");
    }
    read_header();
  });
}

void ShardReader::read_header() {
  std::uint64_t length = 0;
  read_bytes(0, std::as_writable_bytes(std::span(&length, 1)));
  if (length > std::min(io::SafetensorsHeader::max_bytes, covered_ - word)) {
    fail<IoError>("it is not a shard: its header would take {} bytes", length);
  }
  std::string text(length, ' ');
  read_bytes(word, std::as_writable_bytes(std::span(text)));
  const io::SafetensorsHeader header = io::parse_header(text, record_.bytes - word - length);
  for (const io::SafetensorsHeader::Entry& entry : header.entries) {
    if (entry.name == table_name) continue;
    Place& place = places_[entry.name] = {Layout(entry.dtype, entry.shape), 0,
                                          word + length + entry.begin, entry.end - entry.begin};
    const auto description = header.metadata.find(entry.name);
    try {
      if (description != header.metadata.end()) locate(description->second, place);
    } catch (const ArgumentError& error) {
      fail<IoError>("its header gives '{:.200}' no valid shape: {}", entry.name, error.what());
    }
    if (entry.name.starts_with('@') && place.bytes != place.whole.nbytes()) {
      fail<IoError>("it holds only a part of '{:.200}'", entry.name);
    }
  }
}

const ShardReader::Place& ShardReader::expect(const std::string& name, const Layout& whole,
                                              std::int64_t first, std::int64_t count) const {
  const auto found = places_.find(name);
  if (found != places_.end()) {
    const Place& place = found->second;
    if (place.whole.dtype() == whole.dtype() && place.whole.shape() == whole.shape() &&
        place.first == first && place.bytes == count * size_of(whole.dtype())) {
      return place;
    }
  }
  fail<IoError>("'{}': {} says that it has {} elements of '{:.200}', {}, but it has not",
                path_.string(), manifest_name, count, name, describe(whole, first));
}

void ShardReader::read(const Place& place, std::uint64_t skipped, std::span<std::byte> to) {
  about(path_, [&] {
    read_bytes(place.offset + skipped, to);
    // Reading any other byte as a bool is undefined behaviour.
    if (place.whole.dtype() == DType::boolean &&
        std::ranges::any_of(to, [](std::byte byte) { return byte > std::byte{1}; })) {
      fail<IoError>("a bool tensor holds a byte that is neither 0 nor 1");
    }
  });
}

void ShardReader::verify() {
  about(path_, [&] {
    RunningChecksum whole;
    std::vector<std::byte> block;
    for (std::uint64_t index = 0; index < table_.size(); ++index) {
      block.resize(std::min(block_bytes, covered_ - index * block_bytes));
      read_block(index, block);
      whole.add(block);
    }
    whole.add(std::as_bytes(std::span(table_)));
    if (whole.value() != record_.hash) {
      fail<IoError>("its checksum is {:016x}, and the manifest says {:016x}", whole.value(),
                    record_.hash);
    }
  });
}

void ShardReader::read_bytes(std::uint64_t offset, std::span<std::byte> to) {
  if (offset + to.size() > covered_) fail<IoError>("its data runs into its table of checksums");
  while (!to.empty()) {
    const std::uint64_t index = offset / block_bytes;
    const std::uint64_t within = offset % block_bytes;
    const std::uint64_t size = std::min(block_bytes, covered_ - index * block_bytes);
    const std::span<std::byte> part = to.first(std::min<std::uint64_t>(to.size(), size - within));
    if (part.size() == size) {
      read_block(index, part);
    } else {
      // Small tensors share a block, and those of each width lie in another part of the file.
      if (!recent_blocks_.contains(index)) {
        std::vector<std::byte> block(size);
        read_block(index, block);
        if (recent_blocks_.size() == 8) recent_blocks_.clear();
        recent_blocks_[index] = std::move(block);
      }
      std::memcpy(part.data(), recent_blocks_[index].data() + within, part.size());
    }
    offset += part.size();
    to = to.subspan(part.size());
  }
}

void ShardReader::read_block(std::uint64_t index, std::span<std::byte> to) const {
  const std::uint64_t start = index * block_bytes;
  file_->read(start, to.data(), to.size());
  if (checksum(to) != table_[index]) {
    fail<IoError>("it is corrupt: bytes {} to {} do not have their checksum", start,
                  start + to.size() - 1);
  }
  heartbeat_();
}

}  // namespace cohort::detail::checkpoint
