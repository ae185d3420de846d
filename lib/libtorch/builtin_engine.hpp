#pragma once

#include <vector>

#include <torch/csrc/autograd/function.h>

#include "core/error/namespaces.hpp"

// Passes of LibTorch's own engine, where they meet distributed autograd.

namespace cohort::detail::libtorch {

/// Throws `StateError` if a path from `roots` to one of `wanted` may lead through another rank.
/// LibTorch would see no such path, and leave it out of the derivative.
void require_local_paths(const torch::autograd::edge_list& roots,
                         const torch::autograd::edge_list& wanted);

/// Keeps contexts' gradients out of the `grad()` that a pass is about to accumulate into.
void withdraw_shared_gradients(const torch::autograd::edge_list& roots,
                               const torch::autograd::edge_list& wanted);

/// Gradients of leaves, each under its accumulator.
class LeafTerms {
 public:
  struct Term {
    torch::autograd::Edge accumulator;
    at::Tensor gradient;
  };

  /// Returns the leaf's sum so far.
  const at::Tensor& add(Term term);

  std::vector<Term> terms;
};

/// Spans one node of a distributed pass. If the node runs `backward` itself, as it does to
/// recompute activations, this collects the leaves' gradients for the context.
class NestedPasses {
 public:
  [[nodiscard]] NestedPasses() noexcept;
  NestedPasses(const NestedPasses&) = delete;
  NestedPasses& operator=(const NestedPasses&) = delete;
  ~NestedPasses();

  /// The innermost one of this thread or handler, or null.
  static NestedPasses* current() noexcept;

  /// Where a nested pass would accumulate. Throws `StateError` if it would leave this rank.
  static torch::autograd::edge_list ends_of(const torch::autograd::edge_list& roots,
                                            const torch::autograd::edge_list& wanted);

  /// Takes the gradients at those ends. They also show in `grad()` while this lives, since the
  /// node reads those of its own inputs there.
  void add(const torch::autograd::edge_list& ends, torch::autograd::variable_list gradients);

  /// The gradients of the leaves that have outlived the node.
  LeafTerms take();

 private:
  void restore_grads() noexcept;

  NestedPasses* outer_;
  LeafTerms sums_;
  std::vector<LeafTerms::Term> earlier_grads_;
};

}  // namespace cohort::detail::libtorch
