#pragma once

#include <cohort/comm/arguments.hpp>

#include "comm/bytes.hpp"
#include "comm/call.hpp"

namespace cohort::detail {

/// What a collective does with an array on this rank.
enum class Access : std::uint8_t { read, write, read_write };

/// An array as contiguous bytes: its own memory if it is contiguous, and a pooled copy if not.
class Staging {
 public:
  /// Validates the argument, and packs it if it is read.
  template <class ViewType>
  void open(Name name, const Argument<ViewType>& argument, Access access) {
    if (argument.error) std::rethrow_exception(argument.error);
    open(name, argument.view, argument.view.data(), argument.view.device(), access);
  }

  /// `layout` must outlive this object.
  void open(Name name, const Layout& layout, const void* data, Device device, Access access);

  Bytes bytes() const noexcept { return bytes_; }

  /// Moves an array that is only read to a copy.
  void detach();

  /// Unpacks the copy, if there is one and the array is written.
  void write_back() const {
    if (strided_ != nullptr) unpack_copy();
  }

 private:
  void unpack_copy() const;

  Bytes bytes_;
  Block copy_;
  const Layout* strided_ = nullptr;
  void* destination_ = nullptr;
};

/// Several arrays as the pieces of one message.
class ListStaging {
 public:
  void open(Name name, const ArgumentList& arrays, Access access);

  Pieces pieces() const noexcept { return pieces_; }
  std::size_t total_bytes() const noexcept { return total_bytes_; }

  void write_back() const {
    for (const Staging& staging : strided_) staging.write_back();
  }

 private:
  std::vector<Bytes> pieces_;
  std::vector<Staging> strided_;
  std::size_t total_bytes_ = 0;
};

/// A hash of each array's dtype and element count, and the same in words, a line each.
std::uint64_t hash_list(const ArgumentList& arrays) noexcept;
std::string describe_list(const ArgumentList& arrays);

}  // namespace cohort::detail
