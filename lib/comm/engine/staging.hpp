#pragma once

#include <cohort/comm/arguments.hpp>

#include "comm/base/bytes.hpp"
#include "comm/engine/collective_check.hpp"
#include "comm/engine/overlaps.hpp"
#include "comm/engine/shapes.hpp"
#include "core/trace/trace.hpp"

namespace cohort::detail::comm {

/// What a collective does with an array on this rank.
enum class Access : std::uint8_t { read, write, read_write };

/// Throws `ArgumentError` unless the array can be used so.
void check_array(Name name, const Layout& layout, const void* data, Access access);

/// An array as contiguous bytes: its own memory if it is contiguous, and a pooled copy if not. On a
/// GPU, the copies are queued on a communication stream: the main one, unless another is given.
class Staging {
 public:
  Staging() = default;
  explicit Staging(Stream stream) noexcept : stream_(stream) {}

  /// Validates the argument, and packs it if it is read.
  template <class ViewType>
  void open(Name name, const Argument<ViewType>& argument, Access access) {
    if (argument.error) std::rethrow_exception(argument.error);
    open(name, argument.view, argument.view.data(), argument.view.device(), access);
  }

  /// `layout` must outlive this object.
  void open(Name name, const Layout& layout, const void* data, Device device, Access access) {
    if (data == nullptr || !layout.is_contiguous()) check_array(name, layout, data, access);
    if (trace::is_on()) [[unlikely]]
      trace::count_bytes(layout.nbytes());
    device_ = device;
    if (!layout.is_contiguous()) return open_strided(layout, data, access);
    bytes_ = bytes_at(data, layout.nbytes());
  }

  Bytes bytes() const noexcept { return bytes_; }

  /// Moves an array that is only read to a copy.
  void detach();

  /// Moves a contiguous array that is read and written to a copy. `array` must outlive this object.
  void detach_for_update(const View& array);

  /// Unpacks the copy, if there is one and the array is written.
  void write_back() const {
    if (strided_ != nullptr) unpack_copy();
  }

 private:
  void open_strided(const Layout& layout, const void* data, Access access);
  void make_copy(std::size_t bytes);
  void unpack_copy() const;

  Bytes bytes_;
  Block copy_;
  const Layout* strided_ = nullptr;
  void* destination_ = nullptr;
  Device device_ = Device::cpu;
  Stream stream_;
};

/// Several arrays as the pieces of two messages, one for each device.
class ListStaging {
 public:
  /// Arrays in `overlaps` work on copies, so that each starts from the values of the call.
  void open(Name name, const ArgumentList& arrays, Access access, const Overlaps& overlaps = {});

  IoVec host_pieces() const noexcept { return host_pieces_; }
  IoVec gpu_pieces() const noexcept { return gpu_pieces_; }

  void write_back() const {
    for (const Staging& staging : copies_) staging.write_back();
  }

 private:
  std::vector<Bytes> host_pieces_;
  std::vector<Bytes> gpu_pieces_;
  std::vector<Staging> copies_;
};

/// What the ranks compare of their lists.
///
/// One key cannot stand for a list's shapes, since any array may be flat on some ranks. So the
/// check's sum over ranks only shows whether all ranks have the same shapes. If not, they
/// `compare_shapes`.
struct ListSummary {
  explicit ListSummary(const ArgumentList& arrays);

  /// Whether every rank added the same `shapes` to the check's `rank_sum`.
  bool has_same_shapes(const CheckRecord& outcome, int ranks) const noexcept {
    return outcome.rank_sum == shapes * static_cast<std::uint64_t>(ranks);
  }

  std::uint64_t hash = 0;       ///< Of each array's dtype, element count and device.
  std::uint64_t shapes = 0;     ///< A hash of the shapes that are not flat.
  Device device = Device::cpu;  ///< The GPU, if any of the arrays is there.
};

/// The arrays in words, a line each.
std::string describe_list(const ArgumentList& arrays, const Overlaps& overlaps = {});

/// For use after a check. Throws `MismatchError` on all ranks if an array's shapes do not match.
Task compare_shapes(Channel& channel, Name name, std::span<const View> arrays);

}  // namespace cohort::detail::comm
