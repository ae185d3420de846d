#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include <cohort/rpc/options.hpp>

#include "rpc/extension.hpp"
#include "rpc/references/heap.hpp"
#include "rpc/references/lifetimes.hpp"
#include "rpc/references/pending.hpp"
#include "rpc/references/window.hpp"
#include "rpc/references/write_backlog.hpp"

namespace cohort::detail::rpc {

class Engine;

/// One rank's state for the remote references of an agent. References keep it alive, but it is
/// empty once the agent has ended. Thread-safe.
class References final : public Pollable,
                         public Extension,
                         public ResultStore,
                         public std::enable_shared_from_this<References> {
 public:
  /// Collective. Makes the window, and attaches to `engine`.
  static std::shared_ptr<References> open(const Group& group, const std::shared_ptr<Engine>& engine,
                                          const rpc::AgentOptions& options);

  References(comm::Channel& channel, const std::shared_ptr<Engine>& engine,
             const rpc::AgentOptions& options);

  /// Takes over a record's weight, whichever agent it is of.
  static std::shared_ptr<UserReference> claim(const ReferenceRecord& record);

  /// Throws `StateError` unless the reference's agent is running on this rank.
  static References& of(const UserReference& user_reference, const char* operation);

  /// While it lives, no other thread frees the window or the values. Throws as `of` does.
  class [[nodiscard]] Use {
   public:
    Use(const UserReference& user_reference, const char* operation);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() { references_.leave(); }

   private:
    References& references_;
  };

  /// Makes the first reference to a new value, which `keep` will store on `owner`.
  Reference make_reference(const char* operation, int owner);

  /// Throws `StateError` before `start`, when no reply would be read and no deadline noticed.
  void require_started(const char* operation);

  /// Unique in the agent, and never 0.
  std::uint64_t new_id() noexcept { return ids_.fetch_add(1) * size_ + rank_ + 1; }

  /// Polls `access` until it ends or the timeout passes.
  void drive(std::shared_ptr<PendingAccess> access);

  /// On the owner: throws `StateError` if the value has lost a history that gradients would need.
  void require_history(const char* operation, Value& value) const;

  WriteBacklog& write_backlog() noexcept { return write_backlog_; }

  /// Lets a higher layer, such as autograd, see the reads of tensors and replace their results. The
  /// hook runs where a read is started. The finisher that it returns, unless that is empty, gets
  /// the values. Set the hook before the first read.
  using ReadFinisher = std::function<Tensor(Tensor values)>;
  using ReadHook = std::function<ReadFinisher(const Reference& source, const rpc::Part& part)>;
  void set_read_hook(ReadHook hook) { read_hook_ = std::move(hook); }
  const ReadHook& read_hook() const noexcept { return read_hook_; }

  /// Lets that layer make the future's state for an asynchronous read, and so see where the future
  /// is waited for. If this hook returns null, the read goes to the `ReadHook`.
  using ReadStateHook = std::function<std::shared_ptr<ValueState<Tensor>>(const Reference& source,
                                                                          const rpc::Part& part)>;
  void set_read_state_hook(ReadStateHook hook) { read_state_hook_ = std::move(hook); }
  const ReadStateHook& read_state_hook() const noexcept { return read_state_hook_; }

  int rank() const noexcept { return rank_; }
  Clock::duration timeout() const noexcept { return timeout_; }
  const Window& window() const noexcept { return window_; }
  Lifetimes& lifetimes() noexcept { return lifetimes_; }

  /// Throws `StateError` if the agent has gone.
  std::shared_ptr<Engine> engine() const;

  rpc::ReferenceStatistics statistics() const;

  /// See `ReferenceStatistics`.
  struct Counters {
    std::atomic<std::uint64_t> heap_overflows, live_references, weight_refills, one_sided_reads,
        one_sided_writes, message_reads, message_writes, read_retries, served_requests;
  } counters;

  bool poll(PollMode poll_mode) noexcept override;
  bool needs_polls() noexcept override { return !polled_ && !pending_.empty(); }

  bool busy() override { return !pending_.empty(); }
  void close() override;
  void abandon() noexcept override;

  Reference read_reference(ObjectReader& in) override { return in.take<Reference>(); }
  ValueInfo keep(const Reference& reference, KeptValue result) override;
  void give_up(Referent& reference, const std::string& cause) override;

 private:
  bool try_enter() noexcept;
  void leave() noexcept;
  void free_all() noexcept;

  const int rank_;
  const int size_;
  const std::uint64_t id_;
  const Clock::duration timeout_;
  const bool polled_;
  const std::weak_ptr<Engine> engine_;
  Window window_;
  const rpc::AccessPath path_;
  const std::shared_ptr<Heap> heap_;  ///< Null if there is no window.
  Lifetimes lifetimes_;
  PendingAccesses pending_;
  WriteBacklog write_backlog_;
  ReadHook read_hook_;
  ReadStateHook read_state_hook_;
  std::atomic<std::uint64_t> ids_ = 0;
  std::atomic<int> users_ = 0;
  std::atomic<bool> started_ = false;
  std::atomic<bool> ended_ = false;
  std::atomic<bool> last_user_frees_ = false;
};

}  // namespace cohort::detail::rpc
