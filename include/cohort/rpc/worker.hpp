#pragma once

#include <concepts>
#include <optional>
#include <string_view>

namespace cohort::rpc {

/// Whom a call is for: a rank, a worker's name, or the owner of a remote reference. It is made in
/// passing, as an argument, and does not copy the name.
class Worker {
 public:
  Worker(int rank) noexcept : rank_(rank) {}

  template <std::convertible_to<std::string_view> Text>
  Worker(const Text& name) noexcept : name_(name) {}

  template <class Reference>
  requires requires(const Reference& reference) {
    { reference.owner() } -> std::same_as<int>;
  }
  Worker(const Reference& reference) : rank_(reference.owner()) {}

  /// Means nothing if there is a name.
  int rank() const noexcept { return rank_; }
  const std::optional<std::string_view>& name() const noexcept { return name_; }

 private:
  int rank_ = -1;
  std::optional<std::string_view> name_;
};

}  // namespace cohort::rpc
