#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>
#include <vector>

#include <cohort/model_parallel/autograd_context.hpp>

#include "core/async/progress.hpp"
#include "rpc/extension.hpp"

namespace cohort::detail::rpc {
class Engine;
}  // namespace cohort::detail::rpc

namespace cohort::detail::model_parallel {

class ContextState;

/// The contexts that have reached this rank through one agent, and their release. Thread-safe.
///
/// A context's state lives while some `ActiveContext` holds it. On ranks other than its maker's, it
/// is also held from the first call until a release arrives. It then passes the release to its own
/// callees.
class Contexts final : public rpc::Extension,
                       public Pollable,
                       public std::enable_shared_from_this<Contexts> {
 public:
  /// Attaches to an agent that has not started.
  static std::shared_ptr<Contexts> open(const rpc::Agent& agent);

  explicit Contexts(const rpc::Agent& agent);

  /// Throws `StateError` unless `enable_model_parallel` was called on the agent.
  static Contexts& of(const char* operation, const rpc::Engine& engine);

  /// The state of a new context, which the caller alone holds.
  std::shared_ptr<ContextState> create() { return create_as(new_id()); }

  /// The same for a context that no `AutogradContext` stands for, and so no pass can run in.
  std::shared_ptr<ContextState> create_unowned() { return create_as(new_id() | unowned_bit); }
  static bool is_unowned(std::uint64_t id) noexcept { return (id & unowned_bit) != 0; }

  /// The state of the context that a call has brought, made if need be.
  std::shared_ptr<ContextState> find_or_add(std::uint64_t id);

  /// Null if there is none.
  std::shared_ptr<ContextState> find(std::uint64_t id) const;

  /// For a state that is being destroyed, on any thread.
  void forget(std::uint64_t id, const std::pmr::set<int>& callees);

  /// An id for a context, an edge or a pass. Unique in the agent, never 0, and rising on this rank.
  std::uint64_t new_id() noexcept { return ids_.fetch_add(1) * size_ + rank_ + 1; }

  int rank() const noexcept { return rank_; }

  /// Throws `StateError` if the agent has ended.
  std::shared_ptr<rpc::Engine> engine(const char* operation) const;

  AutogradStatistics statistics() const;
  std::atomic<std::uint64_t> edges_marked = 0;
  std::atomic<std::uint64_t> edges_crossed = 0;

  bool poll(PollMode poll_mode) noexcept override;

  bool busy() override { return false; }  // Releases need not arrive: `close` frees everything.
  void close() override { abandon(); }
  void abandon() noexcept override;

 private:
  struct Entry {
    std::weak_ptr<ContextState> state;
    std::shared_ptr<ContextState> hold;
  };

  static constexpr std::uint64_t unowned_bit = std::uint64_t{1} << 63;

  std::shared_ptr<ContextState> create_as(std::uint64_t id);
  void release(std::uint64_t id);

  const int rank_;
  const int size_;
  const bool polled_;
  const std::weak_ptr<rpc::Engine> engine_;
  std::atomic<std::uint64_t> ids_ = 0;
  std::atomic<bool> ended_ = false;
  std::atomic<bool> has_releases_ = false;

  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, Entry> entries_;
  std::map<int, std::vector<std::uint64_t>> releases_;  ///< To be sent, by rank.
};

/// Throws `ArgumentError` if the context was made with another agent.
void require_context_of(const char* operation, const AutogradContext& context,
                        const rpc::Engine& engine);

}  // namespace cohort::detail::model_parallel
