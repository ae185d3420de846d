#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <unordered_set>
#include <vector>

// With sample counts, data parallelism weighs each rank's gradients by that rank's count. But what
// flows back through a collective comes from other ranks' losses, and must carry their weights. So
// each rank multiplies what it sends by its count, and divides what it receives.

namespace cohort::detail::data_parallel {
class Replica;
}  // namespace cohort::detail::data_parallel

namespace cohort::detail::differentiable {

/// Whether a rank's gradient goes on to a wrapped model. The ranks use the maximum of their values.
enum class Reach : std::uint8_t { no_model, unknown, model };

/// What one rank knows about the weight of its loss.
struct LossWeight {
  std::optional<std::int64_t> sample_count;
  Reach reach = Reach::no_model;
  /// Called if the counts differ and are not applied, because no rank has found a model.
  void (*if_unweighted)() = nullptr;
};

/// What a search of the graph below a collective has found.
struct ModelSearch {
  std::shared_ptr<data_parallel::Replica> model;
  bool has_gaps = false;  ///< Whether the gradient may go where the search could not follow.
};

/// `search` is called only if some model has a sample count.
LossWeight loss_weight(const std::function<ModelSearch()>& search);

/// The `StateError` for counts that differ, where it is not known in time whether they apply.
std::exception_ptr unknown_weights_error();

/// Searches a graph depth first. `visit(vertex, follow)` returns the model that a vertex belongs
/// to, or calls `follow` with each of its inputs.
template <class Vertex, class Visitor>
std::shared_ptr<data_parallel::Replica> find_model_below(Vertex* start, const Visitor& visit) {
  std::vector<Vertex*> unexplored;
  std::unordered_set<Vertex*> seen;
  const auto follow = [&](Vertex* vertex) {
    if (vertex != nullptr && seen.insert(vertex).second) unexplored.push_back(vertex);
  };
  follow(start);
  while (!unexplored.empty()) {
    Vertex* const vertex = unexplored.back();
    unexplored.pop_back();
    if (std::shared_ptr<data_parallel::Replica> model = visit(*vertex, follow)) return model;
  }
  return nullptr;
}

}  // namespace cohort::detail::differentiable
