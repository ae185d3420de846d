#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "surrogate/prediction/engine.hpp"

namespace cohort::detail::surrogate {

/// Whether the path is for a model's file, rather than the directory of a save.
bool is_model_file(const std::filesystem::path& path);

/// Chooses an engine for the file, and fills in its description and `info`.
std::unique_ptr<PredictionEngine> open_model_file(std::string_view operation,
                                                  const std::filesystem::path& path,
                                                  std::size_t slots);

}  // namespace cohort::detail::surrogate
