#pragma once

namespace cohort::detail {

class ReducerState;

/// A model in another library, such as LibTorch, for which a replica's module stands in. The
/// replica's work on parameters and gradients lies between a `read` and a `write`.
class ForeignModel {
 public:
  virtual ~ForeignModel() = default;

  /// Brings the module up to date with what the program has done to the model.
  virtual void read() = 0;

  /// Gives the model the module's gradients, and whatever else has changed since the last call.
  virtual void write(const ReducerState& reducer) = 0;
};

}  // namespace cohort::detail
