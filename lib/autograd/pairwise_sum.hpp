#pragma once

#include <cassert>
#include <cstddef>
#include <map>
#include <optional>
#include <utility>

#include "core/error/namespaces.hpp"

namespace cohort::detail::autograd {

/// Adds numbered terms along one binary tree, so the total has the same bits in whatever order they
/// come. Neighbours are added as soon as both are there: terms that come in order, or in reverse,
/// leave only a logarithmic number of partial sums waiting.
template <class Term>
class PairwiseSum {
 public:
  /// Takes term `index` of `count`, and returns the total if that was the last to come.
  /// `combine(left, right)` returns the sum of two.
  template <class Combine>
  std::optional<Term> add(std::size_t index, std::size_t count, Term term, const Combine& combine) {
    assert(index < count);
    for (std::size_t width = 1; width < count; width *= 2) {
      const std::size_t right = index | width;
      if (right >= count) continue;
      auto other = waiting_.extract(right);
      if (!other) {
        waiting_.emplace(right, std::move(term));
        return std::nullopt;
      }
      if (index == right) std::swap(term, other.mapped());
      term = combine(std::move(term), std::move(other.mapped()));
      index &= ~width;
    }
    return term;
  }

 private:
  std::map<std::size_t, Term> waiting_;  ///< Halves of sums, by where the right half starts.
};

}  // namespace cohort::detail::autograd
