#include <map>
#include <mutex>

#include <cohort/optim/adagrad.hpp>
#include <cohort/optim/adam.hpp>
#include <cohort/optim/sgd.hpp>

#include "model_parallel/owned_optimizer.hpp"

namespace cohort::detail::model_parallel {
namespace {

using Adders = std::map<std::uint64_t, GroupAdder>;

template <class... Options>
Adders adders_of() {
  return {{serial::fingerprint<Options>(), add_encoded_group<Options>}...};
}

struct Kinds {
  std::mutex mutex;
  Adders adders = adders_of<optim::SgdOptions, optim::AdamOptions, optim::AdamWOptions,
                            optim::AdagradOptions>();
};

Kinds& kinds() {
  static Kinds all;
  return all;
}

}  // namespace

GroupAdder find_optimizer(std::uint64_t fingerprint) {
  const std::lock_guard lock(kinds().mutex);
  const auto entry = kinds().adders.find(fingerprint);
  return entry != kinds().adders.end() ? entry->second : nullptr;
}

}  // namespace cohort::detail::model_parallel

namespace cohort::detail {

void register_optimizer(const TypeInfo& options, GroupAdder adder) {
  const std::lock_guard lock(model_parallel::kinds().mutex);
  model_parallel::kinds().adders.emplace(options.fingerprint, adder);
}

}  // namespace cohort::detail
