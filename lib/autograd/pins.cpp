#include "autograd/pins.hpp"

#include <algorithm>
#include <mutex>

#include "autograd/graph.hpp"
#include "core/async/fiber.hpp"
#include "core/async/progress.hpp"

namespace cohort::autograd {
namespace {

/// All of it, since each pin may be on another view.
std::shared_ptr<Storage> copy_of(const std::shared_ptr<Storage>& storage) {
  return Tensor(storage, Layout(DType::uint8, {storage->block().size})).clone().storage();
}

}  // namespace

struct Pin::Registry {
  std::mutex mutex;
  Table table;
};

Pin::Registry& Pin::registry() {
  static auto* const instance = new Registry;  // Never destroyed: static tensors may outlive it.
  return *instance;
}

std::shared_ptr<Pin> Pin::if_needed(const Tensor& value) {
  if (!detail::current_context()) return nullptr;
  const Leaf* const leaf = find_leaf(value);
  const bool is_parameter = leaf != nullptr && leaf->requires_grad && !leaf->origin;
  // A view of a parameter is no leaf, but other ranks can step only what has a custodian.
  if (!is_parameter && value.storage()->custodian() == nullptr) return nullptr;
  auto pin = std::make_shared<Pin>(value);
  const std::lock_guard lock(registry().mutex);
  pin->entry_->second = pin;
  return pin;
}

Pin::Pin(const Tensor& value) : original_(value.detach()), version_(value.storage()->version()) {
  const std::lock_guard lock(registry().mutex);
  entry_ = registry().table.emplace(value.storage().get(), std::weak_ptr<Pin>());
}

Pin::~Pin() {
  const std::lock_guard lock(registry().mutex);
  registry().table.erase(entry_);
}

const Tensor* Pin::read(PinsInUse* user) {
  const std::lock_guard lock(registry().mutex);
  if (preserved_.defined()) return &preserved_;
  if (user != nullptr) {
    user->pins_.push_back(shared_from_this());
    ++readers_;
  }
  return nullptr;
}

std::vector<std::shared_ptr<Pin>> Pin::all_on(const Storage& storage) {
  std::vector<std::shared_ptr<Pin>> pins;
  const std::lock_guard lock(registry().mutex);
  const auto [first, last] = registry().table.equal_range(&storage);
  for (auto entry = first; entry != last; ++entry) {
    if (auto pin = entry->second.lock()) pins.push_back(std::move(pin));
  }
  return pins;
}

PinsInUse::PinsInUse() noexcept { thread_state().pins = this; }

PinsInUse::~PinsInUse() {
  thread_state().pins = nullptr;
  for (const auto& pin : pins_) --pin->readers_;
}

void preserve_pinned(std::span<const Tensor> parameters) {
  // While this waits, a handler may pin a parameter anew, so the last round must be free of waits.
  while (true) {
    std::vector<std::shared_ptr<Pin>> in_use;
    for (const Tensor& parameter : parameters) {
      const std::shared_ptr<Storage>& storage = parameter.storage();
      std::shared_ptr<Storage> copy;
      for (const auto& pin : Pin::all_on(*storage)) {
        std::unique_lock lock(Pin::registry().mutex);
        if (!pin->preserved_.defined() && pin->version_ == storage->version()) {
          lock.unlock();
          if (!copy) copy = copy_of(storage);
          Tensor preserved(copy, pin->original_.layout(), pin->original_.impl().offset);
          lock.lock();
          if (!pin->preserved_.defined()) pin->preserved_ = std::move(preserved);
        }
        if (pin->readers_ > 0) in_use.push_back(pin);
      }
    }
    if (in_use.empty()) return;
    detail::wait_until([&] {
      return std::ranges::all_of(in_use, [](const auto& pin) { return pin->readers_ == 0; });
    });
  }
}

}  // namespace cohort::autograd
