#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "surrogate/engine.hpp"

namespace cohort::detail {

/// A predictor's engine, which threads use while another replaces it.
///
/// A call takes a seat by writing there which engine it uses: a hazard pointer. It tries first the
/// seat of its own core, so calls share no cache line that they write. A replacement switches
/// engines, and frees the old one once no seat names it.
class PredictorState {
 public:
  explicit PredictorState(std::size_t seats) : seats_(seats) {}

  /// A seat, and the engine that was current when it was taken.
  class Lease {
   public:
    Lease(const PredictorState& state, std::string_view operation);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { state_.seats_[seat_].engine.store(nullptr, std::memory_order_release); }

    const PredictionEngine& engine() const noexcept { return *engine_; }
    void run(const Query& query) const {
      if (query.samples > 0) engine_->run(query, seat_);
    }

   private:
    const PredictorState& state_;
    const PredictionEngine* engine_;
    std::size_t seat_ = 0;
  };

  /// Makes an engine that can replace the current one, and changes nothing.
  std::unique_ptr<PredictionEngine> prepare(std::string_view operation, const Snapshot& snapshot);

  void install(std::unique_ptr<PredictionEngine> engine);

 private:
  /// Two cache lines, since CPUs fetch them in pairs.
  struct alignas(128) Seat {
    std::atomic<const PredictionEngine*> engine = nullptr;
  };

  mutable std::vector<Seat> seats_;
  std::atomic<const PredictionEngine*> current_ = nullptr;
  std::mutex replacing_;
  std::unique_ptr<PredictionEngine> owned_;
};

}  // namespace cohort::detail
