#pragma once

#include <vector>

#include "surrogate/prediction/engine.hpp"

namespace cohort::detail::surrogate {

/// Whether an array that the call writes may hold a value that it reads for another sample. Errs
/// towards true, and allocates nothing.
bool overwrites_other_samples(const surrogate::Description& description, const Query& query);

/// Owns contiguous copies of a call's arrays. It may be empty.
class CopiedFields {
 public:
  explicit CopiedFields(const surrogate::Fields* arrays);

  surrogate::Fields fields() const noexcept { return samples_; }

 private:
  std::vector<Tensor> copies_;
  std::vector<surrogate::Samples> samples_;
};

}  // namespace cohort::detail::surrogate
