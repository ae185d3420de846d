#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include <cohort/tensor/tensor.hpp>

// Trainers that share a parameter step it between one another's forward and backward passes. So a
// parameter that is saved in a context is pinned, and a step copies what is pinned before it
// writes.

namespace cohort::autograd {

class PinsInUse;

/// One saved value's claim to the version that it was saved at. Thread-safe.
class Pin : public std::enable_shared_from_this<Pin> {
 public:
  /// Null unless a context is current and `value` may be a parameter or a view of one.
  static std::shared_ptr<Pin> if_needed(const Tensor& value);

  explicit Pin(const Tensor& value);
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  ~Pin();

  /// The copy, if a step has made one. Otherwise null, and steps wait until `user`, if any, ends.
  const Tensor* read(PinsInUse* user);

 private:
  friend class PinsInUse;
  friend void preserve_pinned(std::span<const Tensor> parameters);

  using Table = std::multimap<const Storage*, std::weak_ptr<Pin>>;
  struct Registry;

  static Registry& registry();
  static std::vector<std::shared_ptr<Pin>> all_on(const Storage& storage);

  const Tensor original_;
  const std::uint64_t version_;
  Table::iterator entry_;
  std::atomic<int> readers_ = 0;  ///< Of the original.
  Tensor preserved_;              ///< Set once, under the registry's lock.
};

/// Spans one operation's backward, which may run while another thread steps.
class PinsInUse {
 public:
  [[nodiscard]] PinsInUse() noexcept;
  PinsInUse(const PinsInUse&) = delete;
  PinsInUse& operator=(const PinsInUse&) = delete;
  ~PinsInUse();

 private:
  friend class Pin;

  std::vector<std::shared_ptr<Pin>> pins_;
};

/// Call this just before overwriting parameters, or raising their versions. It gives their pins a
/// copy of the present values, and waits for backward functions that are reading the originals.
void preserve_pinned(std::span<const Tensor> parameters);

}  // namespace cohort::autograd
