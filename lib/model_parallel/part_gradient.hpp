#pragma once

#include <cohort/autograd/gradient.hpp>
#include <cohort/rpc/references/part.hpp>

namespace cohort::detail::model_parallel {

/// The gradient of a tensor with this shape, given that of a valid part of it in host memory. It is
/// sparse if the part leaves out whole rows.
Gradient gradient_of_whole(const Shape& shape, const rpc::Part& part, Tensor gradient);

}  // namespace cohort::detail::model_parallel
