#include "model_parallel/native_engine.hpp"

#include "autograd/engine.hpp"
#include "core/array/dispatch.hpp"
#include "model_parallel/context_state.hpp"

namespace cohort::detail::model_parallel {
namespace {

const Origin* origin_of(const Tensor& leaf) {
  return static_cast<const Origin*>(autograd::find_leaf(leaf)->origin.get());
}

struct NativeGraphHandle final : GraphHandle {
  NativeGraphHandle(const Tensor& tensor, autograd::Edge::Use use) : edge(tensor, use) {}

  std::unique_ptr<LocalEngine> new_engine(ContextState& context, const BackwardOptions& options,
                                          ExecutionSite site) const override;

  autograd::Edge edge;
};

const autograd::Edge& edge_of(const History& history) {
  return static_cast<const NativeGraphHandle&>(*history).edge;
}

class ContextSink final : public autograd::LeafSink {
 public:
  ContextSink(ContextState& context, const LocalEngine::Sink& cut, ExecutionSite site)
      : context_(context), cut_(cut), site_(site) {}

  void accept(const Tensor& leaf, autograd::GradientSum gradient) override {
    if (const Origin* const origin = origin_of(leaf))
      return cut_(origin->edge, std::move(gradient.total(leaf.shape())));
    LeafSink::accept(leaf, std::move(gradient));
  }

 private:
  void store(const Tensor& leaf, autograd::GradientSum gradient) override {
    // Another rank's pass could come at any point of this rank's own steps.
    autograd::share_with_local_optimizer(leaf, gradient,
                                         /*may_store=*/site_ == ExecutionSite::caller);
    context_.add_gradient(leaf, std::move(gradient));
  }

  ContextState& context_;
  const LocalEngine::Sink& cut_;
  ExecutionSite site_;
};

class NativeEngine final : public LocalEngine {
 public:
  NativeEngine(ContextState& context, const BackwardOptions& options, ExecutionSite site)
      : context_(context),
        pass_(options, site == ExecutionSite::caller ? autograd::PassScope::caller
                                                     : autograd::PassScope::handlers),
        site_(site) {}

  std::vector<CutEdge> reachable(std::span<const History> roots) override {
    std::vector<CutEdge> edges;
    for (const History& root : roots) {
      for (const Tensor& leaf : pass_.reachable(edge_of(roots_.emplace_back(root)))) {
        check(leaf);
        if (const Origin* const origin = origin_of(leaf)) edges.push_back(origin->edge);
      }
    }
    return edges;
  }

  void run(std::size_t root_index, Gradient seed, const Sink& sink) override {
    const autograd::Edge& edge = edge_of(roots_.at(root_index));
    if (seed.defined() && seed.values.device() != edge.device) {
      seed = autograd::moved(seed, edge.device);
    }
    ContextSink leaves(context_, sink, site_);
    pass_.run(edge, std::move(seed), leaves, root_index);
  }

  void finish(std::exception_ptr error) override {
    pass_.finish(std::move(error));
    const Sink no_cuts;  // A nested pass refuses tensors from other ranks.
    ContextSink leaves(context_, no_cuts, site_);
    for (auto& [edge, nested] : pass_.take_nested_gradients()) {
      leaves.accept(nested.leaf, std::move(nested.gradient));
    }
  }

 private:
  void check(const Tensor& leaf) const {
    const Origin* const origin = origin_of(leaf);
    if (origin != nullptr && !origin->is_in(context_)) {
      origin->refuse(to_string(leaf.layout()));
    }
    const auto* const untracked =
        static_cast<const UntrackedOrigin*>(autograd::find_leaf(leaf)->untracked_origin.get());
    if (untracked != nullptr && untracked->concerns(context_)) {
      UntrackedOrigin::refuse(to_string(leaf.layout()));
    }
    if (site_ == ExecutionSite::handlers && autograd::hook_of(leaf)) {
      refuse_replica_in_handlers(to_string(leaf.layout()));
    }
  }

  ContextState& context_;
  std::vector<History> roots_;
  autograd::Pass pass_;
  ExecutionSite site_;
};

std::unique_ptr<LocalEngine> NativeGraphHandle::new_engine(ContextState& context,
                                                           const BackwardOptions& options,
                                                           ExecutionSite site) const {
  return std::make_unique<NativeEngine>(context, options, site);
}

}  // namespace

History history_of(const Tensor& tensor) {
  return std::make_shared<NativeGraphHandle>(tensor, autograd::Edge::Use::operand);
}

History root_history_of(const Tensor& tensor) {
  return std::make_shared<NativeGraphHandle>(tensor, autograd::Edge::Use::root);
}

void cut_at(const Tensor& arrived, Origin origin) {
  arrived.set_requires_grad();
  autograd::find_leaf(arrived)->origin = std::make_shared<Origin>(std::move(origin));
}

void mark_untracked(const Tensor& arrived, std::shared_ptr<const UntrackedOrigin> origin) {
  if (!arrived.defined() || !is_real(arrived.dtype())) return;
  arrived.set_requires_grad();
  autograd::find_leaf(arrived)->untracked_origin = std::move(origin);
}

}  // namespace cohort::detail::model_parallel
