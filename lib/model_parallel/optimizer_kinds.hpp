#pragma once

#include <cstdint>

#include <cohort/model_parallel/distributed_optimizer.hpp>

namespace cohort::detail::model_parallel {

/// The built-in or registered algorithm whose options have this fingerprint, or null.
GroupAdder find_optimizer(std::uint64_t fingerprint);

}  // namespace cohort::detail::model_parallel
