#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include <cohort/tensor/tensor.hpp>

#include "optim/checks.hpp"

// The entries of an optimizer's `state_dict`.

namespace cohort::detail::optim {

inline constexpr const char* lr_factor_key = "lr_factor";
std::string lr_key(std::size_t group);
std::string state_key(std::size_t parameter, std::string_view name);

/// The parameter of the first `state_key` in a text, if there is one.
std::optional<std::size_t> parameter_in(std::string_view text);

/// The text with another parameter in that key.
std::string with_parameter(std::string text, std::size_t parameter);

/// A saved state, from which each entry must be taken exactly once.
class SavedState {
 public:
  SavedState(std::string_view optimizer, const NamedTensors& state);

  bool has(const std::string& name) const { return left_.contains(name); }

  /// A copy of an entry with this layout.
  Tensor take(const std::string& name, const Shape& shape, DType dtype,
              Device device = Device::cpu);

  template <class T>
  T take_number(const std::string& name) {
    const T value = take(name, {}, dtype_of<T>).template item<T>();
    require_non_negative(operation_, name, static_cast<double>(value));
    return value;
  }

  /// Moves all of a parameter's entries to the end of `taken`, unchecked.
  void take_entries_of(std::size_t parameter, NamedTensors& taken);

  void require_all_taken() const;

 private:
  std::string operation_;
  std::map<std::string, Tensor> left_;
};

}  // namespace cohort::detail::optim
