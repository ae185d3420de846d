#pragma once

#include <filesystem>

#include "surrogate/model/config.hpp"
#include "surrogate/model/scaler.hpp"
#include "surrogate/model/snapshot.hpp"

namespace cohort::detail::surrogate {

/// Writes the model between its standardisation and the inverse of that, as one ONNX file.
void export_onnx(const SurrogateConfig& config, const Scalers& scalers, const Snapshot& snapshot,
                 const std::filesystem::path& path);

}  // namespace cohort::detail::surrogate
