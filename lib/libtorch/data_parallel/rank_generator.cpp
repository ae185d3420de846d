#include "libtorch/data_parallel/rank_generator.hpp"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <atomic>
#include <string>
#include <vector>

#include "core/os/hash.hpp"

namespace cohort::detail::libtorch {
namespace {

std::recursive_mutex generators_mutex;
std::atomic<int> dropout_users = 0;
std::atomic<int> dropout_rank = 0;
std::atomic<int> dropout_ranks = 0;

at::CPUGeneratorImpl& cpu_generator() {
  return *at::detail::getDefaultCPUGenerator().get<at::CPUGeneratorImpl>();
}

/// The arguments are the input, the probability and whether the model is in training mode.
void run_dropout(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, 3);
  std::optional<RankGeneratorScope> scope;
  if (dropout_users > 0 && arguments[2].toBool())
    scope.emplace(dropout_rank, arguments[0].toTensor().device());
  operation.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

/// LibTorch has no hooks on a module's forward pass, but its dispatcher lets a kernel stand in
/// front of an operator. The kernels stay for good, since other threads may be calling them.
void intercept_dropout() {
  for (const auto key : {c10::DispatchKey::AutogradCPU, c10::DispatchKey::AutogradCUDA}) {
    static auto* const libraries = new std::vector<torch::Library>;
    torch::Library& library =
        libraries->emplace_back(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
    for (const std::string name :
         {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}) {
      for (const std::string& form : {name, name + '_'})
        library.impl(form.c_str(), torch::CppFunction::makeFromBoxedFunction<run_dropout>());
    }
  }
}

}  // namespace

RankGeneratorScope::RankGeneratorScope(int rank, c10::Device device)
    : ownership_(generators_mutex, std::try_to_lock) {
  if (!ownership_) return;
  if (device.is_cuda()) {
    gpu_generator_ = at::globalContext().defaultGenerator(device);
    const std::lock_guard lock(gpu_generator_.mutex());
    gpu_seed_ = gpu_generator_.current_seed();
    gpu_offset_ = gpu_generator_.get_offset();
    gpu_generator_.set_current_seed(hash_of(gpu_seed_, gpu_offset_, rank));
  }
  at::CPUGeneratorImpl& generator = cpu_generator();
  const std::lock_guard lock(generator.mutex_);
  engine_ = generator.engine();
  float_normal_ = generator.next_float_normal_sample();
  double_normal_ = generator.next_double_normal_sample();
  generator.set_current_seed(hash_of(generator.random(), rank));
}

// If nothing was drawn in the scope, a generator is left as it was. Otherwise it advances by one
// draw, so that the next scope gets another seed.
RankGeneratorScope::~RankGeneratorScope() {
  if (!ownership_) return;
  if (gpu_generator_.defined()) {
    const std::lock_guard lock(gpu_generator_.mutex());
    const bool has_drawn = gpu_generator_.get_offset() != 0;
    gpu_generator_.set_current_seed(gpu_seed_);
    gpu_generator_.set_offset(gpu_offset_ + (has_drawn ? 4 : 0));  // Must be a multiple of 4.
  }
  at::CPUGeneratorImpl& generator = cpu_generator();
  const std::lock_guard lock(generator.mutex_);
  const at::mt19937_data_pod inner = generator.engine().data();
  if (inner.next_ != 0) engine_();
  generator.set_engine(engine_);
  generator.set_next_float_normal_sample(float_normal_);
  generator.set_next_double_normal_sample(double_normal_);
}

RankDropout::RankDropout(int rank, int ranks) {
  static std::once_flag intercepted;
  std::call_once(intercepted, intercept_dropout);
  // The largest group counts, since ranks of it may have equal numbers in smaller ones.
  if (dropout_users++ > 0 && ranks <= dropout_ranks) return;
  dropout_rank = rank;
  dropout_ranks = ranks;
}

RankDropout::~RankDropout() { --dropout_users; }

}  // namespace cohort::detail::libtorch
