#pragma once

#include <memory>

#include "surrogate/prediction/engine.hpp"
#include "surrogate/prediction/library_model.hpp"

namespace cohort::detail::surrogate {

/// Whether a sample's result depends on the others in its batch.
enum class Mixing : std::uint8_t { never, unknown, certain };

/// Takes a caller's arrays to and from a model that a library runs. `info.name` is also its kind.
std::unique_ptr<PredictionEngine> make_library_engine(std::unique_ptr<LibraryModel> model,
                                                      surrogate::EngineInfo info, Mixing mixing,
                                                      std::size_t slots);

}  // namespace cohort::detail::surrogate
