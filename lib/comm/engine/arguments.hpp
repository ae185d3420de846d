#pragma once

#include <type_traits>

#include <cohort/comm/arguments.hpp>
#include <cohort/comm/reduce_op.hpp>

#include "comm/engine/collective_check.hpp"

// Finds the arrays among the arguments of an operation.

namespace cohort::detail::comm {

template <class T>
constexpr bool is_array_argument =
    std::is_base_of_v<Argument<View>, T> || std::is_base_of_v<Argument<ConstView>, T>;

/// Calls `visit(view)` for each array in `argument`, which may be of any type.
template <class T, class Visit>
void for_each_view(const T& argument, const Visit& visit) {
  if constexpr (std::is_base_of_v<ArgumentList, T>) {
    for (const View& view : argument.views()) visit(view);
  } else if constexpr (is_array_argument<T>) {
    visit(argument.view);
  } else if constexpr (is_any_of<T, View, ConstView>) {
    visit(argument);
  }
}

template <class... Arguments>
bool any_on_gpu(const Arguments&... arguments) {
  bool found = false;
  (for_each_view(arguments, [&found](const auto& view) { found |= view.device() != Device::cpu; }),
   ...);
  return found;
}

/// Tells the tensors that a collective is about to write, since autograd does not record it.
template <class... Arguments>
void note_writes(Name name, const Arguments&... arguments) {
  using Effect = UnrecordedWrite::Kind;
  constexpr bool has_input = (std::is_base_of_v<Argument<ConstView>, Arguments> || ...);
  constexpr bool reduces = (std::is_same_v<Arguments, ReduceOp> || ...);
  constexpr Effect in_place = reduces ? Effect::reduction : Effect::broadcast;
  UnrecordedWrite write{name.text, has_input ? Effect::replacement : in_place};
  // An input always comes before its output.
  [[maybe_unused]] const auto note = [&write]<class T>(const T& argument) {
    if constexpr (std::is_base_of_v<Argument<ConstView>, T>) {
      write.from_history = argument.has_history;
      write.foreign_input = argument.tensor;
    } else if constexpr (std::is_base_of_v<Argument<View>, T>) {
      argument.note_write(write);
    }
  };
  (note(arguments), ...);
}

}  // namespace cohort::detail::comm
