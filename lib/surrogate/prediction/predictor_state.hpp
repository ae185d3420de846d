#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "surrogate/prediction/engine.hpp"

namespace cohort::detail::surrogate {

/// A predictor's engine, which threads use while another replaces it.
///
/// Each slot is a hazard pointer: a call stores in a free slot the engine that it uses. It tries
/// the slot of its own core first, so calls write to no shared cache line. `install` switches
/// engines, and frees the old engine once no slot points to it.
class PredictorState {
 public:
  explicit PredictorState(std::size_t slots) : slots_(slots) {}

  /// A slot, and the engine that was current when it was taken.
  class Lease {
   public:
    Lease(const PredictorState& state, std::string_view operation);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { state_.slots_[slot_].engine.store(nullptr, std::memory_order_release); }

    const PredictionEngine& engine() const noexcept { return *engine_; }

    /// What a call with these arrays must be checked against, before `run`.
    const surrogate::Description& fields(
        const surrogate::Fields& inputs, const surrogate::MutableFields& outputs,
        const surrogate::Fields* output_gradients = nullptr) const {
      return engine_->fits_fields ? engine_->fit_fields(inputs, outputs, output_gradients, slot_)
                                  : engine_->description;
    }
    void run(const Query& query) const {
      if (query.samples > 0) engine_->run(query, slot_);
    }

   private:
    const PredictorState& state_;
    const PredictionEngine* engine_;
    std::size_t slot_ = 0;
  };

  /// These make an engine that can replace the current one, and change nothing.
  std::unique_ptr<PredictionEngine> prepare(std::string_view operation,
                                            const std::filesystem::path& path);
  std::unique_ptr<PredictionEngine> prepare(std::string_view operation, const Snapshot& snapshot);

  void install(std::unique_ptr<PredictionEngine> engine);

 private:
  /// Two cache lines, since CPUs fetch them in pairs.
  struct alignas(128) Slot {
    std::atomic<const PredictionEngine*> engine = nullptr;
  };

  void require_same_fields(std::string_view operation, const surrogate::Description& description);

  mutable std::vector<Slot> slots_;
  std::atomic<const PredictionEngine*> current_ = nullptr;
  std::mutex replacing_;
  std::unique_ptr<PredictionEngine> owned_;
};

}  // namespace cohort::detail::surrogate
