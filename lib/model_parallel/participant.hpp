#pragma once

#include <memory>

namespace cohort::detail {

namespace calls {
class Engine;
}

class Contexts;

/// Lets this rank take part in backward passes: see protocol.hpp.
void define_backward_calls(calls::Engine& engine, const std::shared_ptr<Contexts>& contexts);

}  // namespace cohort::detail
