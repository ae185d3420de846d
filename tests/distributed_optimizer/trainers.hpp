#pragma once

#include <functional>
#include <vector>

#include <cohort/autograd/ops.hpp>
#include <cohort/model_parallel/model_parallel.hpp>
#include <cohort/optim/optim.hpp>

#include "support/mpi_test.hpp"

namespace cohort::test {

using Parameters = DistributedOptimizer::Parameters;

/// Makes its argument, which arrives as a copy, a parameter.
inline constexpr rpc::Function<Tensor(Tensor, Device)> make_parameter{"make_parameter"};

/// A started agent on all ranks, each of which may train and own parameters.
class Trainers {
 public:
  explicit Trainers(const std::function<void(rpc::Agent&)>& define = {});
  Trainers(const Trainers&) = delete;
  Trainers& operator=(const Trainers&) = delete;
  ~Trainers();

  /// Copies of `values`, dealt out to the ranks in turn from `first`.
  Parameters spread(const std::vector<Tensor>& values, int first, Device device = Device::cpu);

  /// Collective. A parameter with the values that `owner` passes.
  rpc::RRef<Tensor> share(const Tensor& values, int owner);

  /// One step on `loss_of` the parameters.
  void step(DistributedOptimizer& optimizer);

  /// Collective. Expects that soon each rank owns so many values, and no context.
  void expect_live_values(std::uint64_t count) const;

  rpc::Agent agent{world()};
  const int rank = world().rank();
  const int size = world().size();
  const int next = (rank + 1) % size;
  const int last = size - 1;
};

/// Five parameters of different shapes and widths, the same in every call.
std::vector<Tensor> local_parameters();

std::vector<Tensor> fetch(const Parameters& parameters);

/// Each parameter's gradient depends on its own values alone, and so is the same to the bit
/// wherever it is computed.
Tensor loss_of(const std::vector<Tensor>& parameters);

void step_locally(optim::Optimizer& optimizer);

void expect_near(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                 double tolerance = 0);
void expect_same_state(const NamedTensors& actual, const NamedTensors& expected);

/// Drives progress until `condition` holds, and returns false if that takes 30 seconds.
bool eventually(const std::function<bool()>& condition);

/// An algorithm that does whatever the test on the owner has put in `action`.
class Scripted;

struct ScriptedOptions {
  using Optimizer = Scripted;
  double lr = 1;
  void validate() const {}
};

class Scripted final : public optim::BasicOptimizer<ScriptedOptions> {
 public:
  using Action = std::function<void(const Tensor& parameter, const optim::GradientView& gradient)>;

  Scripted(const std::vector<Tensor>& parameters, const ScriptedOptions& options)
      : BasicOptimizer("Scripted", parameters, options) {}

  /// Collective.
  static void script(Action action);

 private:
  void update(const ScriptedOptions& options, const Update& update) override;
};

}  // namespace cohort::test
