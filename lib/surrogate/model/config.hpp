#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <cohort/optim/optimizer.hpp>
#include <cohort/optim/schedule.hpp>
#include <cohort/surrogate/description.hpp>

#include "core/error/namespaces.hpp"
#include "surrogate/graph/functions.hpp"

namespace cohort::detail::surrogate {

inline constexpr std::string_view dense_kind = "dense";
inline constexpr std::string_view onnx_kind = "onnx";

enum class Loss : std::uint8_t { mse, mae, huber };

/// All that a JSON description says.
struct SurrogateConfig {
  surrogate::Description description;
  /// A line for each key, by which two configurations are compared.
  std::vector<std::string> lines;

  // For a dense model.
  std::vector<std::int64_t> hidden;
  Unary activation = Unary::relu;

  // For the other kinds.
  std::string file;
  std::string options;

  Loss loss = Loss::mse;
  double lr = 0;
  std::function<std::unique_ptr<optim::Optimizer>(const std::vector<Tensor>&)> make_optimizer;
  optim::Schedule schedule;
  std::optional<double> max_grad_norm;
};

/// Throws `ArgumentError` with a message that starts with `context`.
SurrogateConfig parse_config(std::string_view context, std::string_view json);

/// Throws `ArgumentError` unless a trainer for `ours` can resume a save made with `saved`.
void require_resumable(std::string_view context, const SurrogateConfig& ours,
                       const SurrogateConfig& saved);

}  // namespace cohort::detail::surrogate
