#include "autograd/gradient_sum.hpp"

#include <cassert>
#include <utility>

#include "autograd/graph.hpp"
#include "core/array/copy.hpp"
#include "tensor/elementwise.hpp"
#include "tensor/scatter.hpp"

namespace cohort::detail::autograd {
namespace {

void clone_if_borrowed(Gradient& gradient) {
  for (Tensor* part : {&gradient.values, &gradient.rows}) {
    if (part->defined() && part->storage()->ownership() == Storage::Ownership::borrowed) {
      *part = part->clone();
    }
  }
}

/// Afterwards nobody else has the gradient's memory, and it keeps no larger tensor alive.
void clone_unless_owned(Gradient& gradient) {
  for (Tensor* part : {&gradient.values, &gradient.rows}) {
    if (!part->defined()) continue;
    if (!is_reusable(*part) || part->layout().nbytes() != part->storage()->block().size) {
      *part = part->clone();
    }
  }
}

}  // namespace

Tensor Slice::of(const Tensor& whole) const {
  return kernels::sliced(whole, dim, begin, count, step);
}

GradientSum::GradientSum(Term part)
    : pending_elements_(part.gradient.values.numel()), has_part_of_dense_(true) {
  assert(part.is_part_of_dense);
  clone_if_borrowed(part.gradient);
  pending_.push_back(std::move(part));
}

GradientSum::GradientSum(const Slice& slice, Tensor values)
    : GradientSum(Term{Gradient{std::move(values)}, slice, true}) {}

GradientSum GradientSum::dense_with_rows(Gradient sparse) {
  return GradientSum(Term{std::move(sparse), std::nullopt, true});
}

/// Moves each term out, and passes it to `visit`.
template <class Visitor>
void GradientSum::for_each_term(const Visitor& visit) {
  if (sum_.defined()) visit(Term{std::move(sum_)});
  for (Term& term : pending_) visit(std::move(term));
}

void GradientSum::add(GradientSum other, const Shape& shape) {
  // One addition gives the same bits in either order, and this one needs no tensor of zeros.
  const bool swaps = other.is_dense() && !sum_.defined() && pending_.size() == 1;
  if (!defined() || swaps) std::swap(*this, other);
  other.for_each_term([&](Term term) { add_term(std::move(term), shape); });
}

void GradientSum::accumulate(GradientSum other, const Shape& shape) {
  if (is_dense()) {
    return other.for_each_term([&](Term term) {
      const Tensor& dense = sum_.values;
      if (!dense.is_contiguous() || spans_overlap(dense.view(), term.gradient.values.view())) {
        sum_ = {dense.clone()};
      }
      add_into(sum_.values, term);
    });
  }
  clone_unless_owned(sum_);
  clone_unless_owned(other.sum_);
  for (Term& term : other.pending_) clone_unless_owned(term.gradient);
  add(std::move(other), shape);
  // Whoever reads the total may be on another stream.
  if (defined() && any_values().device() != Device::cpu) total(shape);
}

void GradientSum::copy_if_borrowed() { clone_if_borrowed(sum_); }

void GradientSum::add_term(Term term, const Shape& shape) {
  const bool is_whole = !term.slice && !term.gradient.is_sparse();
  if (is_whole) total(shape);
  if (is_dense() && is_reusable(sum_.values)) return add_into(sum_.values, term);
  if (is_whole) {
    sum_ = add_gradients(sum_, term.gradient, shape);
    return;
  }
  clone_if_borrowed(term.gradient);
  has_part_of_dense_ |= term.is_part_of_dense;
  pending_elements_ += term.gradient.values.numel();
  pending_.push_back(std::move(term));
  if (is_dense() ||
      pending_elements_ >= (has_part_of_dense_ ? element_count(shape) : sum_.values.numel())) {
    total(shape);
  }
}

void GradientSum::add_into(const Tensor& dense, const Term& term) {
  if (!term.slice) return add_in_place(dense, term.gradient);
  add_in_place(term.slice->of(dense), term.gradient);
}

Gradient& GradientSum::total(const Shape& shape) {
  if (pending_.empty()) return sum_;
  if (is_dense() || has_part_of_dense_) {
    const Tensor& like = any_values();
    Tensor dense =
        is_dense() ? sum_.values.clone() : Tensor::zeros(shape, like.dtype(), like.device());
    if (sum_.is_sparse()) add_in_place(dense, sum_);
    for (const Term& term : pending_) add_into(dense, term);
    *this = Gradient{std::move(dense)};
  } else {
    assert(sum_.is_sparse());
    std::vector<Gradient> terms{sum_};
    for (const Term& term : pending_) terms.push_back(term.gradient);
    *this = add_sparse(terms, shape);
  }
  return sum_;
}

}  // namespace cohort::detail::autograd
