#pragma once

#include <exception>
#include <string_view>
#include <vector>

#include <ATen/core/ivalue.h>

#include "core/error/report.hpp"

namespace cohort::detail::libtorch {

using Tensors = std::vector<at::Tensor>;

/// Returns what `body` does, and turns LibTorch's errors into Cohort's, after `prefix`.
template <class E, class Body>
auto reported(std::string_view prefix, const Body& body) {
  try {
    return body();
  } catch (const Error&) {
    throw;
  } catch (const c10::Error& error) {
    fail<E>("{}{}", prefix, error.what_without_backtrace());
  } catch (const std::exception& error) {
    // The interpreter names the cause after a long traceback, where a short buffer would lose it.
    const std::string_view text = error.what();
    const std::size_t cause = text.rfind("\nRuntimeError: ");
    if (cause == std::string_view::npos) fail<E>("{}{}", prefix, text);
    fail<E>("{}{}\n{}", prefix, text.substr(cause + 1), text.substr(0, cause));
  }
}

/// Appends the tensors in what a script returns, in order. False if it holds anything else.
inline bool append_tensors(const c10::IValue& result, Tensors& tensors) {
  bool are_all = true;
  if (result.isTensor()) {
    tensors.push_back(result.toTensor());
  } else if (result.isTuple()) {
    for (const auto& part : result.toTupleRef().elements())
      are_all &= append_tensors(part, tensors);
  } else if (result.isList()) {
    for (const c10::IValue& part : result.toListRef()) are_all &= append_tensors(part, tensors);
  } else if (result.isGenericDict()) {
    for (const auto& entry : result.toGenericDict())
      are_all &= append_tensors(entry.value(), tensors);
  } else {
    are_all = false;
  }
  return are_all;
}

}  // namespace cohort::detail::libtorch
