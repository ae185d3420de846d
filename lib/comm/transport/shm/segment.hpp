#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

namespace cohort::detail::comm {

/// A file mapped into this process. The mapping outlives the file's name.
class Segment {
 public:
  /// Rank 0 creates a file of zeros; the other ranks, later, open it. Each reserves its share of
  /// the pages, which puts them near its core, and makes a lack of room in the budget an
  /// `IoError` here and not a SIGBUS later.
  static std::shared_ptr<Segment> attach(const std::string& path, std::size_t bytes, int rank,
                                         int ranks);

  /// Where other processes find a file that has no name: among its creator's descriptors.
  struct Address {
    std::int32_t process = 0;
    std::int32_t descriptor = -1;
    std::uint64_t device = 0;
    std::uint64_t inode = 0;
  };

  /// The same with a file that never has a name, and so cannot be left behind. It needs ranks that
  /// see each other in /proc, which those in separate containers may not.
  static std::shared_ptr<Segment> create_nameless(const std::string& directory, std::size_t bytes,
                                                  int ranks);
  static std::shared_ptr<Segment> attach(const Address& address, std::size_t bytes, int rank,
                                         int ranks);
  const Address& address() const noexcept { return address_; }

  /// Memory that no other process maps, for a rank that is alone.
  static std::shared_ptr<Segment> anonymous(std::size_t bytes);

  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  std::byte* data() const noexcept { return data_; }
  std::size_t size() const noexcept { return size_; }

  /// Gives up the name or the address, if this process created the file.
  void unlink() noexcept;

 private:
  Segment() = default;
  void reserve_and_map(int descriptor, std::size_t bytes, int rank, int ranks,
                       const std::string& path);
  void map(int descriptor, std::size_t bytes, const std::string& path);

  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::string created_path_;
  Address address_;
};

}  // namespace cohort::detail::comm
