#pragma once

#include <cstddef>
#include <memory>
#include <string>

namespace cohort::detail {

/// A file mapped into this process. The mapping outlives the file's name.
class Segment {
 public:
  /// Rank 0 creates a file of zeros; the other ranks, later, open it. Each reserves its share of
  /// the pages, which puts them near its core, and makes a full file system an `IoError` here and
  /// not a SIGBUS later.
  static std::shared_ptr<Segment> attach(const std::string& path, std::size_t bytes, int rank,
                                         int ranks);

  /// Memory that no other process maps, for a rank that is alone.
  static std::shared_ptr<Segment> anonymous(std::size_t bytes);

  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  std::byte* data() const noexcept { return data_; }
  std::size_t size() const noexcept { return size_; }

  /// Removes the name, if this process created the file.
  void unlink() noexcept;

 private:
  Segment() = default;
  void map(int descriptor, std::size_t bytes, const std::string& path);

  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::string created_path_;
};

}  // namespace cohort::detail
