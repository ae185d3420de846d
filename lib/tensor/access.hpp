#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include <cohort/tensor/tensor.hpp>

// What the library may do with storages and tensors, and its users may not.

namespace cohort::detail::tensor {

struct StorageAccess {
  /// Null until `set_access_guard`.
  static AccessGuard* access_guard(const Storage& storage) noexcept {
    return storage.access_guard_.load(std::memory_order_acquire);
  }

  /// Gives the storage an access guard for life, unless it has one. Returns the one that it has.
  static AccessGuard& set_access_guard(Storage& storage,
                                       std::unique_ptr<AccessGuard> access_guard) noexcept;

  /// `relocate` without asking the access guard, for the access guard itself.
  static void move_to(Storage& storage, Block destination);

  /// What a view that is taken now needs, to follow the memory.
  static StorageLink link(const Storage& storage) noexcept {
    if (storage.is_borrowed()) return storage.link_;
    return {storage.link_.storage, relocation_count.load(std::memory_order_relaxed),
            reinterpret_cast<std::uintptr_t>(storage.block_.data.get())};
  }

  /// Has the views of borrowed memory follow the storage that it was borrowed from.
  static void set_lender(Storage& storage, const StorageLink& lender) noexcept {
    storage.link_ = lender;
  }

  static UnrecordedWrites& unrecorded_writes(Storage& storage) noexcept {
    return storage.unrecorded_writes_;
  }
};

struct TensorAccess {
  /// What all handles to the tensor share. Its address identifies the tensor.
  static TensorData& data(const Tensor& tensor) { return tensor.impl(); }

  /// Whether only this handle reaches the tensor and its memory.
  static bool is_sole_owner(const Tensor& tensor) {
    const std::shared_ptr<Storage>& storage = tensor.storage();
    return storage.use_count() == 1 && tensor.data_.use_count() == 1 && !storage->is_borrowed() &&
           storage->block().data.use_count() == 1;
  }
};

/// Whether a collective has filled the tensor from an input that requires a gradient, since the
/// tensor got its values.
inline bool lacks_history(const TensorData& data) noexcept {
  return data.earlier_writes < StorageAccess::unrecorded_writes(*data.storage).last_from_history;
}

/// Says that the tensor's history, or its lack of one, accounts for its present values.
inline void mark_current(TensorData& data) noexcept {
  const std::uint64_t count = StorageAccess::unrecorded_writes(*data.storage).count;
  if (data.earlier_writes != count) data.earlier_writes = count;  // Threads may share the handle.
}

}  // namespace cohort::detail::tensor
