#include "data_parallel/replica.hpp"

#include <cohort/comm/all_reduce.hpp>
#include <cohort/data_parallel/sync_params.hpp>

#include "comm/call.hpp"
#include "core/report.hpp"

namespace cohort::detail {
namespace {

bool is_dense(const Tensor& parameter) {
  return parameter.requires_grad() && !expects_sparse_gradient(parameter);
}

/// Compares and synchronises the models, and returns a group for what is not in buckets.
Group join_ranks(const Group& group, const nn::Module& model, const DataParallelOptions& options) {
  std::string list;
  for (const auto& [name, parameter] : model.named_parameters()) {
    const char* kind = is_dense(parameter) ? "" : parameter.requires_grad() ? "sparse " : "frozen ";
    list += fmt::format("\n{}parameter '{}' {}", kind, name, to_string(parameter.layout()));
  }
  check_together(group.channel(), "DistributedDataParallel",
                 fmt::format("sync_buffers {}{}", options.sync_buffers, list));
  sync_params(group, model);
  return group.duplicate();
}

std::vector<GradientInfo> dense_gradients(const nn::Module& model) {
  std::vector<GradientInfo> infos;
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (is_dense(parameter)) infos.push_back({name, parameter.dtype(), parameter.shape()});
  }
  return infos;
}

}  // namespace

class Replica::DenseHook final : public autograd::LeafHook {
 public:
  DenseHook(const std::shared_ptr<Replica>& replica, std::size_t index)
      : replica_(replica), index_(index) {}

  Tensor destination(const Tensor& /*leaf*/) override {
    const Reducer& reducer = entered()->reducer_;
    return reducer.accepts_in_place(index_) ? reducer.gradient(index_) : Tensor();
  }

  void accept(const Tensor& leaf, const Gradient& gradient) override {
    const Tensor dense = to_dense(gradient, leaf.shape());
    entered()->reducer_.submit(index_, dense.view());
  }

 private:
  std::shared_ptr<Replica> entered() const {
    std::shared_ptr<Replica> replica(replica_);
    enter_pass(replica);
    return replica;
  }

  std::weak_ptr<Replica> replica_;
  std::size_t index_;
};

class Replica::SparseHook final : public autograd::LeafHook {
 public:
  SparseHook(const std::shared_ptr<Replica>& replica, std::size_t index)
      : replica_(replica), index_(index) {}

  Tensor destination(const Tensor& /*leaf*/) override { return {}; }

  void accept(const Tensor& /*leaf*/, const Gradient& gradient) override {
    const std::shared_ptr<Replica> replica(replica_);
    enter_pass(replica);
    replica->sparse_[index_].submit(gradient);
  }

 private:
  std::weak_ptr<Replica> replica_;
  std::size_t index_;
};

Replica::Replica(const Group& group, nn::Module model, const DataParallelOptions& options)
    : model_(std::move(model)),
      options_(options),
      group_(join_ranks(group, model_, options)),
      reducer_(group, dense_gradients(model_), {options.bucket_bytes, options.first_bucket_bytes}) {
  for (const Tensor& parameter : model_.parameters()) {
    if (is_dense(parameter)) {
      dense_.push_back(parameter);
    } else if (parameter.requires_grad()) {
      sparse_.emplace_back(parameter);
    }
  }
}

Replica::~Replica() = default;

void Replica::attach(const std::shared_ptr<Replica>& self) {
  for (std::size_t i = 0; i < self->dense_.size(); ++i) {
    autograd::set_leaf_hook(self->dense_[i],
                            self->hooks_.emplace_back(std::make_shared<DenseHook>(self, i)));
  }
  for (std::size_t i = 0; i < self->sparse_.size(); ++i) {
    autograd::set_leaf_hook(self->sparse_[i].parameter(),
                            self->hooks_.emplace_back(std::make_shared<SparseHook>(self, i)));
  }
}

void Replica::enter_pass(const std::shared_ptr<Replica>& self) {
  if (self->in_pass_) return;
  self->begin_pass();
  autograd::at_end_of_pass([self](autograd::PassEnd end) { self->end_pass(end); });
  self->require_same_parameters();  // Now that a failure reaches the other ranks.
}

void Replica::begin_pass() {
  adopt_gradients();
  synchronizes_ = no_sync_scopes == 0;
  reducer_.begin({sample_count, synchronizes_});
  for (SparseReducer& sparse : sparse_) sparse.begin_pass(!sparse_window_.is_open());
  sparse_window_.begin_pass(sample_count);
  in_pass_ = true;
}

/// Between passes, the program may have cleared a gradient or put another in its place.
void Replica::adopt_gradients() {
  bool any = std::ranges::any_of(sparse_, [](const SparseReducer& sparse) {
    return gradient_of(sparse.parameter()).defined();
  });
  for (std::size_t i = 0; i < dense_.size(); ++i) {
    const Gradient gradient = gradient_of(dense_[i]);
    any |= gradient.defined();
    if (!gradient.defined()) {
      reducer_.clear(i);
    } else if (!gradient.values.is(reducer_.gradient(i)) || !reducer_.has_gradient(i)) {
      reducer_.assign(i, to_dense(gradient, dense_[i].shape()).view());
    }
  }
  if (any) return;
  reducer_.clear();
  sparse_window_.close();
}

void Replica::require_same_parameters() const {
  // Freezing is harmless: the parameter just goes unused.
  auto dense = dense_.begin();
  auto sparse = sparse_.begin();
  for (const Tensor& parameter : model_.parameters()) {
    if (dense != dense_.end() && parameter.is(*dense)) {
      ++dense;
    } else if (sparse != sparse_.end() && parameter.is(sparse->parameter())) {
      ++sparse;
    } else if (parameter.requires_grad()) {
      const NamedTensors named = model_.named_parameters();
      const auto same = [&](const NamedTensor& entry) { return entry.tensor.is(parameter); };
      fail<StateError>(
          "DistributedDataParallel: parameter '{}' was added or unfrozen after "
          "construction, so its gradient would not be reduced; wrap the model again",
          std::ranges::find_if(named, same)->name);
    }
  }
}

void Replica::end_pass(autograd::PassEnd end) {
  in_pass_ = false;
  const auto drop_gradients = [this] {
    publish_gradients();
    for (const SparseReducer& sparse : sparse_) set_gradient(sparse.parameter(), {});
  };
  if (end == autograd::PassEnd::failed) {
    reducer_.fail(std::make_exception_ptr(Error("its backward pass threw an exception")));
    return drop_gradients();
  }
  try {
    reducer_.finish();
  } catch (...) {
    drop_gradients();
    throw;
  }
  publish_gradients();
  for (SparseReducer& sparse : sparse_) sparse.end_pass(sparse_window_);
  if (!synchronizes_) return;
  reduce_sparse_gradients();
  if (options_.sync_buffers) sync_buffers();
}

void Replica::reduce_sparse_gradients() {
  sparse_window_.close();
  if (sparse_.empty()) return;
  const std::int64_t samples = sparse_window_.samples().value_or(1);
  std::int64_t total = samples;
  all_reduce(group_, total);
  const double weight =
      total == 0 ? 1.0 / group_.size() : static_cast<double>(samples) / static_cast<double>(total);
  for (SparseReducer& sparse : sparse_) sparse.reduce(group_, weight);
}

void Replica::sync_buffers() const {
  // Not counted as a write: a constant buffer may be saved in a graph that is still to be used.
  std::vector<View> views;
  for (const Tensor& buffer : model_.buffers()) {
    const ConstView view = buffer.view();
    views.emplace_back(const_cast<void*>(view.data()), view, view.device(), view.stream());
  }
  broadcast_coalesced(group_, views, 0);
}

void Replica::publish_gradients() const {
  for (std::size_t i = 0; i < dense_.size(); ++i) {
    set_gradient(dense_[i], reducer_.has_gradient(i) ? Gradient{reducer_.gradient(i)} : Gradient{});
  }
}

}  // namespace cohort::detail
