#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <cohort/rpc/agent.hpp>

#include "support/mpi_test.hpp"

namespace cohort::test {

using rpc::RRef;

/// A value that counts itself on its owner. Copies made by `to_here` do not count.
struct Counted {
  int number = 0;
  std::shared_ptr<void> life{};

  static Counted make(int number);
  static int alive();
  static int made();

  friend COHORT_FIELDS(Counted, number);
};

inline constexpr rpc::Function<Tensor(int)> make_range{"make_range"};
inline constexpr rpc::Function<Counted(int)> make_counted{"make_counted"};
inline constexpr rpc::Function<int(RRef<Counted>)> number_of{"number_of"};
/// Waits for `open_gate` on its rank, and then throws if its argument is negative.
inline constexpr rpc::Function<Counted(int)> make_behind_gate{"make_behind_gate"};

/// A started agent on all ranks with the functions above, and any that `define` adds.
class Session {
 public:
  explicit Session(const rpc::AgentOptions& options = {},
                   const std::function<void(rpc::Agent&)>& define = {});
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  void open_gate();
  void shutdown();

  rpc::ReferenceStatistics statistics() const { return agent.reference_statistics(); }

  /// Collective. Every rank's reference to the tensor that `owner` passes.
  RRef<Tensor> share(const Tensor& tensor, int owner);

  /// Collective. Expects that soon nothing is live on any rank.
  void expect_nothing_live();

  /// Whether this rank reaches the heap of `owner` through a window, and through shared memory.
  bool reads_one_sided(int owner) const;
  bool writes_one_sided(int owner) const;

  rpc::Agent agent;
  const int rank = world().rank();
  const int size = world().size();
  const int next = (rank + 1) % size;
  const int last = size - 1;

 private:
  std::shared_ptr<detail::ValueState<void>> gate_ = std::make_shared<detail::ValueState<void>>();
  bool running_ = true;
};

/// Drives progress until `condition` holds, and returns false if that takes 30 seconds.
bool eventually(const std::function<bool()>& condition);

/// Drives progress for a while.
void linger(std::chrono::microseconds time);

/// Numbers as `int`.
inline std::vector<int> ints(const Tensor& tensor) { return tensor.to_vector<int>(); }

}  // namespace cohort::test
