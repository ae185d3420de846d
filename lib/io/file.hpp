#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>

// These classes throw `IoError` with the cause alone; callers add the operation and the path.

namespace cohort::detail {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int value = -1) noexcept : value_(value) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(); }

  int get() const noexcept { return value_; }

  /// Closes the current descriptor, returning what `close` did, and owns `value` instead.
  int reset(int value = -1) noexcept;

 private:
  int value_;
};

/// A regular file, open for reading.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  std::uint64_t size() const noexcept { return size_; }

  /// Reads exactly `count` bytes.
  void read(std::uint64_t offset, void* data, std::size_t count) const;

 private:
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
};

/// A file that appears under its name complete or not at all. Until `commit`, the bytes go to a
/// temporary file beside it, which the destructor removes.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(const void* data, std::size_t count);

  /// Flushes the contents to disk, renames the file into place, and flushes the rename.
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  Descriptor descriptor_;
};

}  // namespace cohort::detail
