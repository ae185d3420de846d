#pragma once

#include <memory>

#include "core/error/namespaces.hpp"

namespace cohort::detail::rpc {
class Engine;
}  // namespace cohort::detail::rpc

namespace cohort::detail::model_parallel {
class Contexts;
/// Lets this rank take part in backward passes: see protocol.hpp.
void define_backward_calls(rpc::Engine& engine, const std::shared_ptr<Contexts>& contexts);
}  // namespace cohort::detail::model_parallel
