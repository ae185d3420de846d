#pragma once

#include <cohort/libtorch/tensor.hpp>

#include "core/error/namespaces.hpp"

// A `torch::optim` optimizer steps from `grad()`. LibTorch shows neither which tensors its
// optimizers have nor when they step. So a context's gradient also goes to `grad()` wherever that
// cannot disturb the program's own passes. Elsewhere Cohort watches for the symptom of a missed
// gradient: that nothing has read it from the context.

namespace cohort::detail::libtorch {

/// Adds a context's gradient to the leaf's `grad()`, if `may_store` and `grad()` holds only what
/// contexts have put there. Returns whether it did. Throws `StateError` if `grad()` has grown since
/// `note_read_gradient`.
bool share_with_torch_optim(const at::Tensor& leaf, const at::Tensor& gradient, bool may_store);

/// Whether `share_with_torch_optim` has ever stored a gradient in this process.
bool has_shared_gradients() noexcept;

/// For a leaf that LibTorch's own pass is about to accumulate into. Clears a `grad()` that holds
/// shared gradients, unless the program has written to it since.
void withdraw_shared_gradient(const at::Tensor& leaf);

/// Notes that the program has read a gradient that `grad()` has too, and so might add it again.
void note_read_gradient(const at::Tensor& leaf, const at::Tensor& gradient);

/// Notes that a context ends with a gradient of `leaf` that nothing has read, and whether `grad()`
/// has `missed` any part of it.
void note_unread_gradient(const at::Tensor& leaf, bool missed);

/// Throws `StateError` if the leaf has had an unread gradient since the last check, and that
/// gradient did not reach `grad()` either.
void require_no_unread_gradient(const at::Tensor& leaf);

}  // namespace cohort::detail::libtorch
