#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <random>
#include <source_location>

#include <cohort/comm/group.hpp>

namespace cohort::rpc {
class Agent;
}

namespace cohort::soak {

/// Seeded choices.
class Dice {
 public:
  explicit Dice(std::initializer_list<std::uint64_t> seeds);

  std::int64_t below(std::int64_t bound) { return static_cast<std::int64_t>(engine_() % bound); }
  bool one_in(std::int64_t count) { return below(count) == 0; }
  std::uint64_t seed() { return engine_(); }

  /// From 1 to 2^`bits`, with every magnitude equally likely.
  std::int64_t size(int bits) { return 1 + below(std::int64_t{1} << below(bits + 1)); }

 private:
  std::mt19937_64 engine_;
};

/// What one thread works with. All ranks run each activity for the same number of rounds.
struct Activity {
  /// Sometimes holds this thread up, so that ranks and threads meet in ever new orders.
  void dawdle();
  int any_rank() { return static_cast<int>(own.below(group.size())); }

  Group group;  ///< For this thread alone.
  rpc::Agent& agent;
  std::filesystem::path directory;
  Dice common;  ///< Rolls alike on all ranks.
  Dice own;
};

/// Counts a checked result, and ends the job if it is wrong.
void check(bool right, std::source_location where = std::source_location::current());

// Each of these sets an activity up, and returns one round of it.

using Round = std::function<void()>;

Round training(Activity& activity);
Round collectives(Activity& activity);
Round calls(Activity& activity);
Round references(Activity& activity);
Round distributed_backward(Activity& activity);

/// What the last three call.
void define_functions(rpc::Agent& agent);

}  // namespace cohort::soak
