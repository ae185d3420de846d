#pragma once

#include <functional>

#include <cohort/model_parallel/autograd_context.hpp>
#include <cohort/rpc/agent.hpp>

#include "support/mpi_test.hpp"
#include "support/tensor_checks.hpp"

namespace cohort::test {

using rpc::Function;
using TensorRef = rpc::RRef<Tensor>;

/// On the owner of its first argument: the element-wise product.
inline constexpr Function<Tensor(TensorRef, Tensor)> multiply{"multiply"};
inline constexpr Function<Tensor(Tensor)> twice{"twice"};

struct Setting {
  rpc::Mode mode;
  bool one_sided;
};

/// An agent with distributed autograd and the functions above. Unless a test says otherwise, all
/// ranks run their passes at once. Each test ends by checking that no context is left.
class Cluster : public testing::TestWithParam<Setting> {
 protected:
  Cluster();

  void SetUp() override;
  void TearDown() override;

  /// Collective. Each rank's tensor, by rank.
  std::vector<TensorRef> share(const Tensor& own);

  /// Collective.
  void expect_no_contexts();

  /// Delays each message to this rank at random, which also reorders them.
  void scramble();

  const int rank = world().rank();
  const int size = world().size();
  const int next = (rank + 1) % size;
  const int previous = (rank + size - 1) % size;
  const int last = size - 1;
  rpc::Agent agent;
};

/// A float64 leaf.
Tensor leaf_of(const Values& values);

/// Drives progress until `condition` holds, and returns false if that takes 20 seconds.
bool eventually(const std::function<bool()>& condition);

std::vector<Setting> all_settings();
std::string name_of(const testing::TestParamInfo<Setting>& setting);

}  // namespace cohort::test

#define IN_ALL_SETTINGS(Suite)     \
  class Suite : public Cluster {}; \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(all_settings()), name_of)
