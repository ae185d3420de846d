#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include <cohort/tensor/tensor.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::surrogate {

/// All that a predictor is made from, in host memory.
struct Snapshot {
  std::string description;
  std::string file;  ///< The contents of "model.file".
  NamedTensors weights;
  NamedTensors statistics;
  std::int64_t steps = 0;
};

/// Reads what `Trainer::save` wrote, without MPI.
Snapshot read_snapshot(std::string_view operation, const std::filesystem::path& path);

}  // namespace cohort::detail::surrogate
