#pragma once

#include <array>
#include <cstdint>

#include <cohort/autograd/ops.hpp>
#include <cohort/comm/all_reduce.hpp>

/// The mean loss of an epoch so far.
class EpochLoss {
 public:
  explicit EpochLoss(cohort::Device device)
      : sum_(cohort::Tensor::zeros({}, cohort::DType::float64, device)) {}

  /// Adds this rank's mean over `samples`.
  void add(const cohort::Tensor& loss, std::int64_t samples) {
    if (samples > 0) sum_ = sum_ + cast(loss.detach(), sum_.dtype()) * samples;
    samples_ += samples;
  }

  /// Collective. Moves what the ranks have added into `shared`.
  void collect(const cohort::Group& world) {
    std::array added{sum_.item(), samples_};
    cohort::all_reduce(world, added);
    shared = {shared[0] + added[0], shared[1] + added[1]};
    sum_ = cohort::Tensor::zeros({}, sum_.dtype(), sum_.device());
    samples_ = 0;
  }

  /// Lacks what other ranks have added since `collect`.
  double mean() const { return (shared[0] + sum_.item()) / (shared[1] + samples_); }

  /// The sum of the losses and their number, alike on all ranks: what a checkpoint keeps.
  std::array<double, 2> shared{};

 private:
  /// Stays on the device: reading each loss would make the host wait for a GPU at every step.
  cohort::Tensor sum_;
  double samples_ = 0;
};
