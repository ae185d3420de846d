#include "autograd/copy_on_write.hpp"

#include <algorithm>
#include <mutex>

#include "autograd/graph.hpp"
#include "core/async/fiber.hpp"
#include "core/async/progress.hpp"
#include "tensor/access.hpp"

namespace cohort::detail::autograd {
namespace {

/// Copies the whole storage, since each snapshot may be on another view.
std::shared_ptr<Storage> copy_of(const std::shared_ptr<Storage>& storage) {
  return Tensor(storage, Layout(DType::uint8, {storage->block().size})).clone().storage();
}

}  // namespace

struct CowSnapshot::Registry {
  std::mutex mutex;
  Table table;
};

CowSnapshot::Registry& CowSnapshot::registry() {
  static auto* const instance = new Registry;  // Never destroyed: static tensors may outlive it.
  return *instance;
}

std::shared_ptr<CowSnapshot> CowSnapshot::if_needed(const Tensor& value) {
  if (!detail::current_context()) return nullptr;
  const Leaf* const leaf = find_leaf(value);
  const bool is_parameter = leaf != nullptr && leaf->requires_grad && !leaf->origin;
  // A view of a parameter is no leaf, but other ranks can step only what has an access guard.
  if (!is_parameter && tensor::StorageAccess::access_guard(*value.storage()) == nullptr)
    return nullptr;
  auto snapshot = std::make_shared<CowSnapshot>(value);
  const std::lock_guard lock(registry().mutex);
  snapshot->entry_->second = snapshot;
  return snapshot;
}

CowSnapshot::CowSnapshot(const Tensor& value)
    : original_(value.detach()), version_(value.storage()->version()) {
  const std::lock_guard lock(registry().mutex);
  entry_ = registry().table.emplace(value.storage().get(), std::weak_ptr<CowSnapshot>());
}

CowSnapshot::~CowSnapshot() {
  const std::lock_guard lock(registry().mutex);
  registry().table.erase(entry_);
}

const Tensor* CowSnapshot::read(SnapshotReader* user) {
  const std::lock_guard lock(registry().mutex);
  if (preserved_.defined()) return &preserved_;
  if (user != nullptr) {
    user->snapshots_.push_back(shared_from_this());
    ++readers_;
  }
  return nullptr;
}

std::vector<std::shared_ptr<CowSnapshot>> CowSnapshot::all_on(const Storage& storage) {
  std::vector<std::shared_ptr<CowSnapshot>> snapshots;
  const std::lock_guard lock(registry().mutex);
  const auto [first, last] = registry().table.equal_range(&storage);
  for (auto entry = first; entry != last; ++entry) {
    if (auto snapshot = entry->second.lock()) snapshots.push_back(std::move(snapshot));
  }
  return snapshots;
}

SnapshotReader::SnapshotReader() noexcept { thread_state().snapshots = this; }

SnapshotReader::~SnapshotReader() {
  thread_state().snapshots = nullptr;
  for (const auto& snapshot : snapshots_) --snapshot->readers_;
}

void copy_before_write(std::span<const Tensor> parameters) {
  // While this waits, a handler may save a parameter anew, so the last round must be free of waits.
  while (true) {
    std::vector<std::shared_ptr<CowSnapshot>> in_use;
    for (const Tensor& parameter : parameters) {
      const std::shared_ptr<Storage>& storage = parameter.storage();
      std::shared_ptr<Storage> copy;
      for (const auto& snapshot : CowSnapshot::all_on(*storage)) {
        std::unique_lock lock(CowSnapshot::registry().mutex);
        if (!snapshot->preserved_.defined() && snapshot->version_ == storage->version()) {
          lock.unlock();
          if (!copy) copy = copy_of(storage);
          Tensor preserved(copy, snapshot->original_.layout(),
                           tensor::TensorAccess::data(snapshot->original_).offset);
          lock.lock();
          if (!snapshot->preserved_.defined()) snapshot->preserved_ = std::move(preserved);
        }
        if (snapshot->readers_ > 0) in_use.push_back(snapshot);
      }
    }
    if (in_use.empty()) return;
    detail::wait_until([&] {
      return std::ranges::all_of(in_use,
                                 [](const auto& snapshot) { return snapshot->readers_ == 0; });
    });
  }
}

}  // namespace cohort::detail::autograd
