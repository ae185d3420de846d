#include "model_parallel/native_engine.hpp"

#include "autograd/engine.hpp"
#include "core/report.hpp"
#include "model_parallel/context_state.hpp"

namespace cohort::detail {
namespace {

struct Origin {
  std::uint64_t context;
  CutEdge edge;
};

const Origin* origin_of(const Tensor& leaf) {
  return static_cast<const Origin*>(autograd::find_leaf(leaf)->origin.get());
}

const autograd::Edge& edge_of(const History& history) {
  return *static_cast<const autograd::Edge*>(history.get());
}

class ContextSink final : public autograd::LeafSink {
 public:
  ContextSink(ContextState& context, const LocalEngine::Sink& cut) : context_(context), cut_(cut) {}

  void accept(const Tensor& leaf, Gradient gradient) override {
    if (const Origin* const origin = origin_of(leaf))
      return cut_(origin->edge, std::move(gradient));
    LeafSink::accept(leaf, std::move(gradient));
  }

 private:
  void store(const Tensor& leaf, Gradient gradient) override {
    context_.add_gradient(leaf, std::move(gradient));
  }

  ContextState& context_;
  const LocalEngine::Sink& cut_;
};

class NativeEngine final : public LocalEngine {
 public:
  NativeEngine(ContextState& context, const BackwardOptions& options, Site site)
      : context_(context), pass_(options), site_(site) {}

  std::vector<CutEdge> reachable(std::span<const History> roots) override {
    std::vector<CutEdge> edges;
    for (const History& root : roots) {
      for (const Tensor& leaf : pass_.reachable(edge_of(root))) {
        check(leaf);
        if (const Origin* const origin = origin_of(leaf)) edges.push_back(origin->edge);
      }
    }
    return edges;
  }

  void run(const History& root, Gradient seed, const Sink& sink) override {
    const autograd::Edge& edge = edge_of(root);
    if (seed.defined() && seed.values.device() != edge.device) {
      seed = autograd::moved(seed, edge.device);
    }
    ContextSink leaves(context_, sink);
    pass_.run(edge, std::move(seed), leaves);
  }

  void finish(std::exception_ptr error) override { pass_.finish(std::move(error)); }

 private:
  void check(const Tensor& leaf) const {
    const Origin* const origin = origin_of(leaf);
    if (origin != nullptr && origin->context != context_.id()) {
      fail<StateError>(
          "backward: {} came from rank {} in another AutogradContext; fetch or compute it anew in "
          "this one, or detach() it",
          to_string(leaf.layout()), origin->edge.sender);
    }
    if (site_ == Site::handlers && autograd::hook_of(leaf)) {
      fail<StateError>(
          "backward: the pass reaches {}, a parameter of a DistributedDataParallel, from another "
          "rank. Its reduction is a collective, which a handler may not start; call backward on "
          "the ranks that hold the replicas",
          to_string(leaf.layout()));
    }
  }

  ContextState& context_;
  autograd::Pass pass_;
  Site site_;
};

}  // namespace

History history_of(const Tensor& tensor) { return std::make_shared<autograd::Edge>(tensor); }

void cut_at(const Tensor& arrived, std::uint64_t context, CutEdge edge) {
  arrived.set_requires_grad();
  autograd::find_leaf(arrived)->origin = std::make_shared<Origin>(Origin{context, std::move(edge)});
}

std::unique_ptr<LocalEngine> native_engine(ContextState& context, const BackwardOptions& options,
                                           Site site) {
  return std::make_unique<NativeEngine>(context, options, site);
}

}  // namespace cohort::detail
