#pragma once

#include <cohort/checkpoint/checkpointable.hpp>

// An optimizer numbers its parameters, but a model names them. This keeps each parameter's state
// with its name when the numbers change.

namespace cohort::detail::checkpoint {

inline constexpr const char* parameter_names_key = ".parameters";

struct OptimizedParameter {
  ConstView values;
  std::size_t group = 0;
  std::string form;  ///< Text that only parameters whose states could be mixed up have in common.
};

struct SavedParameter {
  std::string form;
  std::function<std::int64_t()> steps;  ///< How often it had been updated.
  std::optional<Shape> shape{};         ///< If its state shows it.
};

/// For each number that was saved, the number that it has now.
struct Renumbering {
  std::vector<std::size_t> parameters;
  std::vector<std::size_t> groups;
};

void put_parameter_names(StateWriter& out, const std::vector<OptimizedParameter>& parameters);

/// Throws if the names show that the optimizer has other parameters or groups than it had. Callers
/// check the forms and the counts; if the counts differ, every number stays.
Renumbering match_parameters(StateReader& in, const std::vector<SavedParameter>& saved,
                             const std::vector<OptimizedParameter>& present,
                             std::size_t group_count);

/// Whether an optimizer's key is of an array that it keeps for a parameter.
bool is_state_array(std::string_view key);

}  // namespace cohort::detail::checkpoint
