#include "libtorch/data_parallel/rank_generator.hpp"

#include <ATen/CPUGeneratorImpl.h>

#include <mutex>

#include "core/os/hash.hpp"

namespace cohort::detail {
namespace {

bool generator_is_in_scope = false;  ///< Guarded by the generator's mutex.

at::CPUGeneratorImpl& cpu_generator() {
  return *at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>();
}

}  // namespace

RankGeneratorScope::RankGeneratorScope(int rank) {
  at::CPUGeneratorImpl& generator = cpu_generator();
  const std::lock_guard lock(generator.mutex_);
  if (std::exchange(generator_is_in_scope, true)) return;
  outer_ = generator.engine();
  float_normal_ = generator.next_float_normal_sample();
  double_normal_ = generator.next_double_normal_sample();
  generator.set_current_seed(hash_of(generator.random(), rank));
}

RankGeneratorScope::~RankGeneratorScope() {
  if (!outer_) return;
  at::CPUGeneratorImpl& generator = cpu_generator();
  const std::lock_guard lock(generator.mutex_);
  // A model that draws nothing leaves the generator as it was. Any other uses up the seed.
  if (generator.engine().data().next_ != 0) (*outer_)();
  generator.set_engine(*outer_);
  generator.set_next_float_normal_sample(float_normal_);
  generator.set_next_double_normal_sample(double_normal_);
  generator_is_in_scope = false;
}

}  // namespace cohort::detail
