#pragma once

#include <cstdint>

#include "core/error/namespaces.hpp"

namespace cohort::detail::surrogate {

enum class Activation : std::uint8_t { relu, tanh, sigmoid, gelu, silu };

/// Applies an activation in place. If `slopes` is not null, it gets the derivatives.
template <class T>
void activate(Activation activation, T* values, T* slopes, std::int64_t count);

/// Multiplies each value by its slope.
template <class T>
void chain(T* values, const T* slopes, std::int64_t count);

}  // namespace cohort::detail::surrogate
