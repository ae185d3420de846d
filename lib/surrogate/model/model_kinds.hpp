#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <cohort/surrogate/model.hpp>

#include "autograd/graph.hpp"
#include "surrogate/model/config.hpp"

namespace cohort::detail::surrogate {

/// Throws `ArgumentError`, saying what to link, unless the kind has been registered.
void require_model_kind(const std::string& kind);

std::unique_ptr<surrogate::Model> make_model(const SurrogateConfig& config, std::string_view file);

/// Runs the model, and checks its results against the description.
std::vector<Tensor> run_model(std::string_view operation, surrogate::Model& model,
                              const surrogate::Description& description,
                              const std::vector<Tensor>& inputs,
                              const surrogate::ForwardOptions& options = {});

/// Turns grad mode on for a scope, since a caller may be inside `NoGrad` or a backward pass.
class WithGrad {
 public:
  WithGrad() noexcept : was_enabled_(std::exchange(autograd::thread_state().grad_enabled, true)) {}
  WithGrad(const WithGrad&) = delete;
  WithGrad& operator=(const WithGrad&) = delete;
  ~WithGrad() { autograd::thread_state().grad_enabled = was_enabled_; }

 private:
  bool was_enabled_;
};

}  // namespace cohort::detail::surrogate
