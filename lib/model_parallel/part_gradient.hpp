#pragma once

#include <cohort/rpc/references/part.hpp>
#include <cohort/tensor/tensor.hpp>

// The gradient of a read of whole rows travels as a sparse gradient of the tensor. That of any
// other part travels in the part's own shape, and the owner puts it in its place.

namespace cohort::detail::model_parallel {

bool has_whole_rows(const Shape& shape, const cohort::rpc::Part& part);

/// Returns `values` with the history of being this valid part of `whole`.
Tensor record_part(Tensor values, const Tensor& whole, const cohort::rpc::Part& part);

/// On the owner: a tensor with the shape and the history of a part that has no whole rows.
Tensor placeholder_for_part(const Tensor& whole, const cohort::rpc::Part& part);

}  // namespace cohort::detail::model_parallel
