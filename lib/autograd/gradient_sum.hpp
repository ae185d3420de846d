#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <cohort/autograd/gradient.hpp>

#include "core/error/namespaces.hpp"

namespace cohort::detail::autograd {

/// Evenly spaced indices of one dimension.
struct Slice {
  int dim = 0;
  std::int64_t begin = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;

  Tensor of(const Tensor& whole) const;
};

/// A sum of gradients of one tensor, in which each term costs time and memory for its own size
/// only.
///
/// Sparse terms and those of slices wait in a list until they are together as large as the tensor
/// that adding them would have to make. Terms are added from left to right, whenever that happens.
class GradientSum {
 public:
  GradientSum() = default;
  GradientSum(Gradient gradient) : sum_(std::move(gradient)) {}

  /// A dense gradient that is zero outside `slice`.
  GradientSum(const Slice& slice, Tensor values);

  /// A dense gradient that is zero outside the rows of `sparse`.
  static GradientSum dense_with_rows(Gradient sparse);

  bool defined() const noexcept { return sum_.defined() || !pending_.empty(); }
  bool is_dense() const noexcept { return sum_.defined() && !sum_.is_sparse(); }

  /// The values of some term, for their dtype and device.
  const Tensor& any_values() const noexcept {
    return pending_.empty() ? sum_.values : pending_.front().gradient.values;
  }

  /// Undefined unless the sum is dense.
  Tensor dense_values() && noexcept { return is_dense() ? std::move(sum_.values) : Tensor(); }

  /// Writes only to memory that nobody else can see. `shape` is the whole tensor's.
  void add(GradientSum other, const Shape& shape);

  /// `add` for a stored gradient, which shares no memory with `other` afterwards. A dense one is
  /// updated in place, so that the program's handles to it see the change.
  void accumulate(GradientSum other, const Shape& shape);

  /// For a sum that is kept: its giver may free or reuse wrapped memory meanwhile.
  void copy_if_borrowed();

  /// Adds the terms that wait. The result is sparse if all terms were.
  Gradient& total(const Shape& shape);

 private:
  struct Term {
    Gradient gradient;
    std::optional<Slice> slice{};
    bool is_part_of_dense = false;  ///< Whether it makes the total dense.
  };

  explicit GradientSum(Term part);

  template <class Visitor>
  void for_each_term(const Visitor& visit);
  void add_term(Term term, const Shape& shape);
  static void add_into(const Tensor& dense, const Term& term);

  Gradient sum_;
  std::vector<Term> pending_;  ///< Empty if `sum_` is dense.
  std::int64_t pending_elements_ = 0;
  bool has_part_of_dense_ = false;  ///< Among `pending_`.
};

}  // namespace cohort::detail::autograd
