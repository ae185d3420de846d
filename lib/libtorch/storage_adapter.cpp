#include "libtorch/storage_adapter.hpp"

#include <algorithm>
#include <unordered_map>

#include <cohort/core/cuda.hpp>

namespace cohort::detail::libtorch {
namespace {

/// Each is listed under its parameter and under its storage.
struct Registry {
  std::mutex mutex;
  std::unordered_map<const void*, std::weak_ptr<StorageAdapter>> adapters;
};

Registry& registry() {
  static auto* const instance = new Registry;  // Never destroyed: static tensors may outlive it.
  return *instance;
}

std::shared_ptr<StorageAdapter> listed_under(const void* key) {
  const std::lock_guard lock(registry().mutex);
  const auto entry = registry().adapters.find(key);
  return entry != registry().adapters.end() ? entry->second.lock() : nullptr;
}

}  // namespace

bool StorageAdapter::can_adapt(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_leaf() && !tensor.is_inference() &&
         (tensor.scalar_type() == at::kFloat || tensor.scalar_type() == at::kDouble) &&
         tensor.layout() == c10::kStrided && !tensor.is_nested() && !tensor.is_neg() &&
         tensor.dim() <= Dims::capacity &&
         (tensor.is_cpu() || (tensor.is_cuda() && cuda::is_available()));
}

std::shared_ptr<StorageAdapter> StorageAdapter::of(const at::Tensor& parameter) {
  std::shared_ptr<StorageAdapter> earlier;  // Its destructor takes the lock.
  const std::lock_guard lock(registry().mutex);
  std::weak_ptr<StorageAdapter>& entry = registry().adapters[parameter.unsafeGetTensorImpl()];
  earlier = entry.lock();
  if (earlier && earlier->is_current()) return earlier;
  auto adapter = std::make_shared<StorageAdapter>(parameter);
  entry = adapter;
  registry().adapters[&adapter->storage_] = adapter;
  return adapter;
}

std::shared_ptr<StorageAdapter> StorageAdapter::find(const at::Tensor& parameter) {
  return listed_under(parameter.unsafeGetTensorImpl());
}

std::shared_ptr<StorageAdapter> StorageAdapter::behind(const Tensor& tensor) {
  return listed_under(tensor.storage().get());
}

StorageAdapter::StorageAdapter(const at::Tensor& parameter)
    : StorageAdapter(parameter, to_cohort(parameter)) {}

StorageAdapter::StorageAdapter(const at::Tensor& parameter, const Tensor& values)
    : parameter_(parameter),
      layout_(values.layout()),
      storage_(values.storage()->block(), Storage::Ownership::borrowed_stable) {}

StorageAdapter::~StorageAdapter() {
  const std::lock_guard lock(registry().mutex);
  auto& adapters = registry().adapters;
  adapters.erase(&storage_);
  const auto entry = adapters.find(parameter_.unsafeGetTensorImpl());
  if (entry != adapters.end() && entry->second.expired()) adapters.erase(entry);
}

Tensor StorageAdapter::handle() {
  return Tensor({shared_from_this(), &storage_}, layout_).set_requires_grad();
}

Tensor StorageAdapter::handle_for_optimizer() {
  ++optimizers_;
  const auto release = [self = shared_from_this()](Storage* /*member*/) { --self->optimizers_; };
  return Tensor(std::shared_ptr<Storage>(&storage_, release), layout_).set_requires_grad();
}

bool StorageAdapter::is_current() const {
  return parameter_.const_data_ptr() == storage_.block().data.get() &&
         parameter_.scalar_type() == to_torch(layout_.dtype()) &&
         std::ranges::equal(parameter_.sizes(), layout_.shape()) &&
         std::ranges::equal(parameter_.strides(), layout_.strides());
}

void StorageAdapter::note_step() {
  const std::lock_guard lock(mutex_);
  parameter_.unsafeGetTensorImpl()->bump_version();
  ++steps_;
}

std::int64_t StorageAdapter::other_writes() const {
  const std::lock_guard lock(mutex_);
  return parameter_._version() - steps_;
}

}  // namespace cohort::detail::libtorch

std::shared_ptr<cohort::Storage> cohort::ViewAdapter<at::Tensor>::storage(
    const at::Tensor& tensor) {
  using detail::libtorch::StorageAdapter;
  if (!StorageAdapter::can_adapt(tensor) || !tensor.requires_grad()) return nullptr;
  return StorageAdapter::of(tensor)->handle().storage();
}
