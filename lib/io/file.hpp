#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

// These classes throw `IoError` with the cause alone; callers add the operation and the path.

namespace cohort::detail::io {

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

  /// The first `limit` bytes, or all of a shorter file.
  std::string read_start(std::uint64_t limit) const;

 private:
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
};

/// A new file, written from start to end.
class OutputFile {
 public:
  /// `reserved` is for an empty file that must still be there.
  enum class Name : std::uint8_t { unused, reserved };

  explicit OutputFile(const std::filesystem::path& path, Name name = Name::unused);

  void write(const void* data, std::size_t count);

  /// Sends what has been written on its way to the disk, without waiting.
  void start_flush() noexcept;

  /// Waits until all that has been written is on disk.
  void flush();

  /// Flushes and closes it. Its name is on disk only after `flush_directory`.
  void finish();

 protected:
  OutputFile() = default;

  Descriptor& descriptor() noexcept { return descriptor_; }

 private:
  Descriptor descriptor_;
};

/// Waits until the directory's names are on disk.
void flush_directory(const std::filesystem::path& path);

/// An advisory lock on a file, which is made if need be. It ends with the process at the latest.
class FileLock {
 public:
  /// Does not wait. Where the file system has no locks, everyone gets one.
  explicit FileLock(const std::filesystem::path& path);

  bool is_held() const noexcept { return held_; }

 private:
  Descriptor descriptor_;
  bool held_ = false;
};

/// A file that appears under its name complete or not at all. Until `commit`, the bytes go to a
/// temporary file beside it, which the destructor removes.
class AtomicFile : private OutputFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  using OutputFile::write;

  /// Flushes the contents to disk, renames the file into place, and flushes the rename.
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path temporary_;
};

}  // namespace cohort::detail::io
