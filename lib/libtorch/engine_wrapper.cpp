#include "libtorch/engine_wrapper.hpp"

#include <torch/csrc/autograd/engine.h>

#include "libtorch/builtin_engine.hpp"
#include "libtorch/saved_values.hpp"

namespace cohort::detail::libtorch {
namespace {

using torch::autograd::edge_list;
using torch::autograd::Engine;
using torch::autograd::variable_list;

template <class Execute>
struct EngineWrapper;

/// `Added` are the parameters that later releases of LibTorch have appended to `execute`.
template <class... Added>
struct EngineWrapper<variable_list (Engine::*)(const edge_list&, const variable_list&, bool, bool,
                                               bool, const edge_list&, Added...)>
    final : Engine {
  // LibTorch starts threads once in a process, so a second engine would have none for GPUs.
  variable_list execute(const edge_list& roots, const variable_list& seeds, bool keep_graph,
                        bool create_graph, bool accumulate_grad, const edge_list& wanted,
                        Added... added) override {
    if (!wanted.empty()) require_local_paths(roots, wanted);
    NestedPasses* const nested = accumulate_grad ? NestedPasses::current() : nullptr;
    const edge_list ends = nested == nullptr ? edge_list() : NestedPasses::ends_of(roots, wanted);
    if (ends.empty()) {
      if (accumulate_grad) withdraw_shared_gradients(roots, wanted);
      return get_base_engine().execute(roots, seeds, keep_graph, create_graph, accumulate_grad,
                                       wanted, added...);
    }
    nested->add(ends, get_base_engine().execute(roots, seeds, keep_graph, create_graph,
                                                /*accumulate_grad=*/false, ends));
    return {};
  }

  std::unique_ptr<torch::autograd::SavedVariableHooks> get_default_saved_variable_hooks() override {
    return saved_value_hooks();
  }
};

}  // namespace

void install_engine_wrapper() {
  if (&Engine::get_default_engine() != &Engine::get_base_engine()) return;
  torch::autograd::set_default_engine_stub([]() -> Engine& {
    // Never destroyed: a static agent may serve.
    static auto* const engine = new EngineWrapper<decltype(&Engine::execute)>;
    return *engine;
  });
}

}  // namespace cohort::detail::libtorch
