#include "data_parallel/sparse_reducer.hpp"

#include <cohort/autograd/autograd.hpp>
#include <cohort/comm/all_reduce.hpp>

#include "comm/engine/launch.hpp"

namespace cohort::detail {
namespace {

constexpr Name name = "sparse gradient reduction";

enum class Form : std::int64_t { absent, sparse, dense };

struct Offer {
  Form form;
  std::int64_t rows;
};

/// A copy, so the result never shares memory with the engine's gradient.
Gradient scaled(const Gradient& gradient, double factor) {
  if (!gradient.defined()) return {};
  const NoGrad no_grad;
  return {gradient.values * factor, gradient.rows};
}

/// `place` has the device and the stream of all the parts.
Task gather_task(Channel& channel, Name title, const std::vector<Gradient>& parts,
                 const ConstView& place) {
  std::vector<std::array<Bytes, 2>> blocks(parts.size());
  for (std::size_t rank = 0; rank < parts.size(); ++rank) {
    const auto bytes_in = [](const Tensor& tensor) {
      return tensor.defined() ? bytes_at(tensor.view().data(), tensor.layout().nbytes()) : Bytes();
    };
    blocks[rank] = {bytes_in(parts[rank].rows), bytes_in(parts[rank].values)};
  }
  const std::vector<Pieces> messages(blocks.begin(), blocks.end());
  Call call(channel, title);
  call.place_on(place.device());
  co_await call.agree([] { return std::string(); });
  co_await call.transport().all_gather(messages);
}

}  // namespace

void SparseReducer::begin_pass(bool opens_window) {
  const Gradient held = gradient_of(parameter_);
  if (opens_window || !held.defined()) left_over_ = held;
  submitted_ = {};
}

void SparseReducer::submit(const Gradient& gradient) {
  submitted_ = add_gradients(submitted_, gradient, parameter_.shape());
}

void SparseReducer::end_pass(const SampleWindow& window) {
  Gradient term = std::exchange(submitted_, {});
  if (window.empty_pass()) return;
  const Shape& shape = parameter_.shape();
  if (window.blends()) term = add_gradients(term, left_over_, shape);
  set_gradient(parameter_, add_gradients(scaled(gradient_of(parameter_), window.kept()),
                                         scaled(term, window.added()), shape));
}

void SparseReducer::reduce(const Group& group, double weight) {
  Channel& channel = group.channel();
  Gradient mine = scaled(gradient_of(parameter_), weight);
  Offer offer{Form::absent, 0};
  if (mine.defined()) {
    offer = mine.is_sparse() ? Offer{Form::sparse, mine.values.size(0)} : Offer{Form::dense, 0};
    if (!mine.values.is_contiguous()) mine.values = mine.values.clone();
    if (mine.is_sparse()) mine.rows = mine.rows.clone();
  }
  const std::vector<Offer> offers = exchange_values(channel, name, offer);
  left_over_ = {};

  // One dense gradient makes the sum dense, and then an all-reduce moves the least.
  if (std::ranges::find(offers, Form::dense, &Offer::form) != offers.end()) {
    const Shape& shape = parameter_.shape();
    const Tensor sum = mine.defined()
                           ? to_dense(mine, shape)
                           : Tensor::zeros(shape, parameter_.dtype(), parameter_.device());
    all_reduce(group, sum);
    return set_gradient(parameter_, {sum});
  }

  std::vector<Gradient> parts(offers.size());
  for (std::size_t rank = 0; rank < parts.size(); ++rank) {
    if (offers[rank].form == Form::absent || static_cast<int>(rank) == group.rank()) continue;
    Shape shape = parameter_.shape();
    shape[0] = offers[rank].rows;
    parts[rank].values = Tensor::empty(shape, parameter_.dtype(), parameter_.device());
    parts[rank].rows = Tensor::empty({shape[0]}, DType::int64, parameter_.device());
  }
  parts[group.rank()] = mine;
  run_now(group, name, gather_task, parts, parameter_.view());

  // In pairs, so that no row is copied more than log P times.
  for (std::size_t stride = 1; stride < parts.size(); stride *= 2) {
    for (std::size_t i = 0; i + stride < parts.size(); i += 2 * stride) {
      parts[i] = add_gradients(parts[i], parts[i + stride], parameter_.shape());
    }
  }
  set_gradient(parameter_, parts.front());
}

}  // namespace cohort::detail
