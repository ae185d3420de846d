#pragma once

#include <cstdint>
#include <vector>

#include <cohort/comm/group.hpp>
#include <cohort/nn/module.hpp>

namespace cohort::detail {

/// A hash of one element of each parameter, another one each `round`. Whatever makes ranks drift
/// apart changes nearly every element of a dense one, so this small sample shows it at once.
std::int64_t sample_parameters(const std::vector<Tensor>& parameters, std::uint64_t round);

/// Collective. Throws `MismatchError`, naming the first parameter that differs from `reference`'s
/// on any rank that is `active`.
[[noreturn]] void explain_drift(const Group& group, const nn::Module& model, int reference,
                                bool active);

}  // namespace cohort::detail
