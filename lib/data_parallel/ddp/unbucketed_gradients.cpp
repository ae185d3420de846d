#include "data_parallel/ddp/unbucketed_gradients.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include <cohort/autograd/autograd.hpp>
#include <cohort/comm/all_reduce.hpp>

#include "comm/internal.hpp"
#include "data_parallel/replica/replica.hpp"

namespace cohort::detail::data_parallel {
namespace {

/// What a rank has of a gradient.
struct Contribution {
  enum class Form : std::int64_t { absent, sparse, dense };

  Form form;
  std::int64_t rows;
};

/// Tensors have no arithmetic in 16 bits.
DType wide_dtype(DType dtype) { return dtype == DType::float64 ? dtype : DType::float32; }

Gradient widened(const Gradient& gradient) {
  if (!gradient.defined()) return {};
  return {cast(gradient.values.detach(), wide_dtype(gradient.values.dtype())), gradient.rows};
}

/// A copy, so the result never shares memory with the engine's gradient.
Gradient scaled(const Gradient& gradient, double factor) {
  if (!gradient.defined()) return {};
  return {widened(gradient).values * factor, gradient.rows};
}

/// Collective. This rank's share of the mean.
double share_of_mean(const Replica& replica) {
  const Weight weight = replica.reducer().window().weight();
  std::uint64_t total = weight.packed();
  all_reduce(replica.group(), total);
  return weight.share_of(total);
}

/// `place` has the device and the stream of all the parts.
Task gather_task(comm::Channel& channel, comm::Name title, const std::vector<Gradient>& parts,
                 const ConstView& place) {
  std::vector<std::array<comm::Bytes, 2>> blocks(parts.size());
  for (std::size_t rank = 0; rank < parts.size(); ++rank) {
    const auto bytes_in = [](const Tensor& tensor) {
      return tensor.defined() ? comm::bytes_at(tensor.view().data(), tensor.layout().nbytes())
                              : comm::Bytes();
    };
    blocks[rank] = {bytes_in(parts[rank].rows), bytes_in(parts[rank].values)};
  }
  const std::vector<comm::IoVec> messages(blocks.begin(), blocks.end());
  comm::CollectiveCheck check(channel, title);
  check.place_on(place.device());
  co_await check.compare([] { return std::string(); });
  co_await check.transport().all_gather(messages);
}

/// Collective. The sum of the ranks' gradients of `parameter`. It may overwrite `own`.
Gradient sum_over_ranks(const Group& group, const Tensor& parameter, Gradient own) {
  using enum Contribution::Form;
  constexpr comm::Name name = "sparse gradient reduction";
  const DType dtype = wide_dtype(parameter.dtype());
  Contribution contribution{absent, 0};
  if (own.defined()) {
    contribution = {own.is_sparse() ? sparse : dense, own.is_sparse() ? own.values.size(0) : 0};
    if (!own.values.is_contiguous()) own.values = own.values.clone();
    if (own.is_sparse()) own.rows = own.rows.clone();
  }
  const std::vector<Contribution> all =
      comm::exchange_values(channel_of(group), name, contribution);

  // One dense gradient makes the sum dense, and then an all-reduce moves the least.
  if (std::ranges::find(all, dense, &Contribution::form) != all.end()) {
    const Tensor sum = own.defined() ? to_dense(own, parameter.shape())
                                     : Tensor::zeros(parameter.shape(), dtype, parameter.device());
    all_reduce(group, sum);
    return {sum};
  }

  std::vector<Gradient> parts(all.size());
  for (std::size_t rank = 0; rank < parts.size(); ++rank) {
    if (all[rank].form == absent || static_cast<int>(rank) == group.rank()) continue;
    Shape shape = parameter.shape();
    shape[0] = all[rank].rows;
    parts[rank].values = Tensor::empty(shape, dtype, parameter.device());
    parts[rank].rows = Tensor::empty({shape[0]}, DType::int64, parameter.device());
  }
  parts[group.rank()] = own;
  comm::run_now(group, name, gather_task, parts, parameter.view());

  // In pairs, so that no row is copied more than log P times.
  for (std::size_t stride = 1; stride < parts.size(); stride *= 2) {
    for (std::size_t i = 0; i + stride < parts.size(); i += 2 * stride)
      parts[i] = add_gradients(parts[i], parts[i + stride], parameter.shape());
  }
  return parts.front();
}

}  // namespace

void UnbucketedGradients::note_new_parameter(const ParameterAdapter& parameter) {
  if (!parameter.slot()) accumulators_.try_emplace(*parameter.index());
}

void UnbucketedGradients::begin_pass(const ReplicaPass& pass) {
  for (auto& [index, accumulator] : accumulators_) {
    const Gradient held = replica().parameters()[index]->gradient();
    if (pass.opens_window || !held.defined()) accumulator.before_window = widened(held);
    accumulator.submitted = {};
  }
}

bool UnbucketedGradients::take_gradient(const ParameterAdapter& parameter,
                                        const Gradient& gradient) {
  if (parameter.slot()) return false;
  Gradient& submitted = accumulators_.at(*parameter.index()).submitted;
  submitted = add_gradients(submitted, widened(gradient), parameter.values().shape());
  return true;
}

void UnbucketedGradients::after_reduction(const ReplicaPass& pass, const Decision& /*decision*/) {
  if (accumulators_.empty()) return;
  const AccumulationWindow& window = replica().reducer().window();
  const double share = pass.synchronizes ? share_of_mean(replica()) : 1;
  for (auto& [index, accumulator] : accumulators_) {
    ParameterAdapter& parameter = *replica().parameters()[index];
    const Shape& shape = parameter.values().shape();
    Gradient term = std::exchange(accumulator.submitted, {});
    Gradient total = parameter.gradient();
    if (!window.empty_pass()) {
      if (window.blends()) term = add_gradients(term, accumulator.before_window, shape);
      total = add_gradients(scaled(total, window.kept()), scaled(term, window.added()), shape);
    }
    if (pass.synchronizes) {
      accumulator.before_window = {};
      total = sum_over_ranks(replica().group(), parameter.values(), scaled(total, share));
    }
    parameter.set_gradient(total);
  }
}

bool RepeatedGradients::take_gradient(const ParameterAdapter& parameter, const Gradient& gradient) {
  if (!parameter.slot()) return false;
  const AccumulationWindow& window = replica().reducer().window();
  if (window.empty_pass()) return true;
  const Tensor term = scaled({dense_gradient(parameter, gradient)}, window.added()).values;
  Tensor& sum = sums_[*parameter.slot()];
  sum = sum.defined() ? sum + term : term;
  return true;
}

void RepeatedGradients::after_reduction(const ReplicaPass& /*pass*/, const Decision& decision) {
  if (decision.all.has_repeated_gradients != 0) reduce();
  if (sums_.empty()) return;
  // Adding is also right if a sharded step has yet to reduce the buckets: all ranks then add the
  // same values, and their weights sum to one.
  for (const auto& [slot, sum] : std::exchange(sums_, {})) {
    const Tensor& values = replica().reducer().slot(slot).values;
    values.copy_from(cast(cast(values, sum.dtype()) + sum, values.dtype()));
  }
  replica().publish_gradients();
}

void RepeatedGradients::reduce() {
  const Group& group = replica().group();
  const double share = share_of_mean(replica());
  std::vector<std::uint8_t> repeated(replica().bucketed().size());
  for (const auto& [slot, sum] : sums_) repeated[slot] = 1;
  all_reduce(group, repeated, ReduceOp::max);
  for (std::size_t slot = 0; slot < repeated.size(); ++slot) {
    if (repeated[slot] == 0) continue;
    const Tensor& like = replica().bucketed()[slot]->values();
    Tensor& sum = sums_[slot];
    sum = sum.defined() ? sum * share
                        : Tensor::zeros(like.shape(), wide_dtype(like.dtype()), like.device());
    all_reduce(group, sum);
  }
}

}  // namespace cohort::detail::data_parallel
