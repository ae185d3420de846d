#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

namespace cohort {

/// A counter-based source of random numbers (Philox 4x32-10). A state gives the same numbers on
/// every platform, and the streams of one seed are independent. Threads may draw concurrently.
class Generator {
 public:
  /// All that decides the numbers to come: save it in a checkpoint.
  struct State {
    std::uint64_t seed = 0;
    std::uint64_t stream = 0;
    std::uint64_t position = 0;  ///< How many numbers have been drawn.

    friend bool operator==(const State&, const State&) = default;
  };

  explicit Generator(std::uint64_t seed, std::uint64_t stream = 0) noexcept
      : seed_(seed), stream_(stream) {}

  /// A copy draws the same numbers as the original, independently of it.
  Generator(const Generator& other) noexcept { set_state(other.state()); }
  Generator& operator=(const Generator& other) noexcept {
    if (this != &other) set_state(other.state());
    return *this;
  }

  State state() const noexcept { return {seed_, stream_, position_.load()}; }

  /// Must not run while another thread draws.
  void set_state(const State& state) noexcept {
    seed_ = state.seed;
    stream_ = state.stream;
    position_ = state.position;
  }

  /// Draws 64 random bits.
  std::uint64_t next() noexcept;

  /// Skips `count` numbers, and returns the state from before.
  State advance(std::uint64_t count) noexcept {
    return {seed_, stream_, position_.fetch_add(count)};
  }

 private:
  std::uint64_t seed_ = 0;
  std::uint64_t stream_ = 0;
  std::atomic<std::uint64_t> position_ = 0;
};

/// The process's generator, which initialises layers and drives dropout. It starts with seed 0.
Generator& default_generator() noexcept;

/// Restarts the default generator from `seed`.
void manual_seed(std::uint64_t seed) noexcept;

/// The numbers 0 to `n` - 1, with every order equally likely.
std::vector<std::int64_t> random_permutation(std::int64_t n, Generator& generator);

}  // namespace cohort
