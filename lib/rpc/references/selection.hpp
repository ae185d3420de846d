#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <cohort/rpc/references/reference.hpp>

#include "comm/internal.hpp"
#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {

/// A part of a packed tensor, as equal runs of bytes. The part must outlive it.
class Selection {
 public:
  /// Throws `ArgumentError` if the part does not lie within the tensor.
  Selection(const char* operation, const ValueInfo& tensor, const rpc::Part& part);

  /// Of the selected elements, packed.
  const Layout& layout() const noexcept { return layout_; }

  std::size_t run_count() const noexcept { return count_; }
  std::size_t run_bytes() const noexcept { return bytes_; }

  /// In bytes from the tensor's first element.
  std::size_t offset(std::size_t run) const noexcept {
    return first_ + stride_ * (rows_ != nullptr ? static_cast<std::size_t>(rows_[run]) : run);
  }

  /// The selected elements of a tensor with any strides, as views. Each holds equally many runs.
  std::vector<Tensor> views_of(const Tensor& tensor) const;

 private:
  void select_slice(const char* operation, const ValueInfo& tensor, const rpc::Part& part);
  void select_rows(const char* operation, const ValueInfo& tensor, const rpc::Part& part);

  const rpc::Part& part_;
  Layout layout_;
  std::size_t count_ = 1;
  std::size_t bytes_ = 0;
  std::size_t first_ = 0;
  std::size_t stride_ = 0;
  const std::int64_t* rows_ = nullptr;
};

/// Room in host memory for the selected elements.
Tensor empty_for(const Selection& selection);

/// The first byte of a packed tensor in host memory. This does not count as a write.
std::byte* bytes_in(const Tensor& tensor);

/// A packed copy in host memory.
Tensor host_copy(const ConstView& values);

/// A copy of the selected elements of `tensor`, which has any strides, on its device.
Tensor copy_out(const Tensor& tensor, const Selection& selection);

/// Throws `ArgumentError` unless `values` can update the selection.
void check_update(const char* operation, const Selection& selection, const Layout& values,
                  const Update& update);

/// An update whose values have been checked, converted and broadcast, so that making it under a
/// lock takes little time and cannot stop halfway. The selection must outlive it.
class PreparedUpdate {
 public:
  /// Borrows `values` if they need no conversion.
  PreparedUpdate(const char* operation, const Selection& selection, const ConstView& values,
                 const Update& update);

  /// To a packed tensor in host memory.
  void apply(std::byte* elements);

  /// To a tensor with any strides, on any device.
  void apply(const Tensor& tensor);

  /// Undefined unless the update fetches.
  Tensor take_old_values() noexcept { return std::move(old_); }

 private:
  void apply_run(std::size_t run, std::byte* elements);
  void apply_to_views(const Tensor& tensor);

  const Selection& selection_;
  std::optional<comm::Reduction> reduction_;
  const std::byte* values_;
  Tensor converted_;
  Tensor old_;
  std::byte* old_bytes_ = nullptr;
};

}  // namespace cohort::detail::rpc
