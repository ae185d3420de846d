#include "rpc/references/references.hpp"

#include <cassert>
#include <map>
#include <thread>

#include <cohort/rpc/agent.hpp>

#include "comm/internal.hpp"
#include "core/async/progress_thread.hpp"
#include "core/error/report.hpp"
#include "rpc/engine.hpp"
#include "rpc/handler_thread.hpp"
#include "rpc/references/access.hpp"
#include "rpc/references/calls.hpp"
#include "rpc/references/user_reference.hpp"

namespace cohort::detail::rpc {
namespace {

constexpr comm::Name agent_name = "Agent";

/// A reference may arrive by any group, so it finds its agent here.
struct Registry {
  std::mutex mutex;
  std::map<std::uint64_t, std::weak_ptr<References>> by_id;
};

Registry& registry() {
  static auto* const instance = new Registry;  // Never destroyed: static references may outlive it.
  return *instance;
}

std::shared_ptr<References> find_agent(std::uint64_t id) {
  const std::lock_guard lock(registry().mutex);
  const auto found = registry().by_id.find(id);
  return found != registry().by_id.end() ? found->second.lock() : nullptr;
}

[[noreturn]] void refuse_ended(const char* operation) {
  fail<StateError>("{}: the agent has shut down, and its references with it", operation);
}

}  // namespace

std::shared_ptr<References> References::open(const Group& group,
                                             const std::shared_ptr<Engine>& engine,
                                             const rpc::AgentOptions& options) {
  set_reference_claimer(
      [](const ReferenceRecord& record) -> std::shared_ptr<Referent> { return claim(record); });
  auto references = std::make_shared<References>(channel_of(group), engine, options);
  {
    const std::lock_guard lock(registry().mutex);
    registry().by_id[references->id_] = references;
  }
  engine->add_extension(references);
  engine->set_result_store(references);
  define_reference_calls(*engine, references);
  register_pollable(references);
  // No rank may send a reference before all can take one.
  comm::check_together(channel_of(group), agent_name, "");
  return references;
}

References::References(comm::Channel& channel, const std::shared_ptr<Engine>& engine,
                       const rpc::AgentOptions& options)
    : rank_(channel.rank()),
      size_(channel.size()),
      id_(hash_of(channel.topology().group_id, channel.topology().segments++)),
      timeout_(engine->timeout()),
      polled_(engine->mode() == rpc::Mode::polled),
      engine_(engine),
      window_(channel, agent_name, options.references),
      path_(window_.path()),
      heap_(window_.memory().empty()
                ? nullptr
                : std::make_shared<Heap>(window_.memory(), window_.directory())),
      write_backlog_(options) {}

std::shared_ptr<UserReference> References::claim(const ReferenceRecord& record) {
  std::shared_ptr<References> references = record.weight > 0 ? find_agent(record.agent) : nullptr;
  std::shared_ptr<Value> value;
  if (references && references->rank_ == record.owner) {
    value = references->lifetimes_.find_or_add(record.value);
  }
  if (!value) value = std::make_shared<Value>();
  return std::make_shared<UserReference>(std::move(references), record, std::move(value));
}

References& References::of(const UserReference& user_reference, const char* operation) {
  References* const references = user_reference.references();
  if (references == nullptr) {
    fail<StateError>(
        "{}: the reference is of an agent that has shut down, or in which this rank "
        "has no part",
        operation);
  }
  if (references->ended_) refuse_ended(operation);
  return *references;
}

References::Use::Use(const UserReference& user_reference, const char* operation)
    : references_(of(user_reference, operation)) {
  if (!references_.try_enter()) refuse_ended(operation);
}

void References::require_started(const char* operation) {
  if (started_.load(std::memory_order_relaxed)) return;
  if (!engine()->has_started()) {
    fail<StateError>("{}: the agent has not been started; call start first", operation);
  }
  started_ = true;
}

bool References::try_enter() noexcept {
  ++users_;
  if (!ended_) return true;
  leave();
  return false;
}

void References::leave() noexcept {
  assert(users_ > 0);
  if (--users_ == 0 && last_user_frees_ && last_user_frees_.exchange(false)) free_all();
}

Reference References::make_reference(const char* operation, int owner) {
  if (ended_) refuse_ended(operation);
  if (owner < 0 || owner >= size_) {
    fail("{}: the callee is rank {}, but the group has ranks 0 to {}", operation, owner, size_ - 1);
  }
  const std::uint64_t id = new_id();
  std::shared_ptr<Value> value =
      owner == rank_ ? lifetimes_.find_or_add(id) : std::make_shared<Value>();
  if (!value) refuse_ended(operation);
  value->expect_reply();
  const ReferenceRecord record{id_, id, id, full_weight, owner};
  return Reference(std::make_shared<UserReference>(shared_from_this(), record, std::move(value)));
}

ValueInfo References::keep(const Reference& reference, KeptValue result) {
  Value& value = reference.user_reference("remote")->value();
  ValueInfo info;
  std::shared_ptr<OwnerLock> owner_lock;
  {
    const Use use(*reference.user_reference("remote"), "remote");
    const auto* const tensor = static_cast<const Tensor*>(result.object.get());
    if (result.is_tensor && tensor->defined()) {
      info = {true, tensor->requires_grad(), tensor->dtype(), tensor->shape()};
      owner_lock = OwnerLock::of(tensor->storage());
      if (!owner_lock->place(*tensor, heap_, info)) ++counters.heap_overflows;
      const std::uint64_t end =
          std::max(info.seqlock + sizeof(SeqLock), info.elements + tensor->layout().nbytes());
      info.is_in_group_window = info.seqlock != 0 && end <= window_.group_window_bytes();
    } else {
      owner_lock = result.storage ? OwnerLock::of(result.storage) : std::make_shared<OwnerLock>();
    }
  }
  info.has_lost_history = result.has_lost_history;
  value.resolve(info, std::move(result), std::move(owner_lock));
  return value.info();
}

void References::require_history(const char* operation, Value& value) const {
  if (!value.has_lost_history()) return;
  if (!engine()->tracker()->needs_history(value.kept())) return value.clear_lost_history();
  fail<StateError>(
      "{}: a value that rank {} owns was made by a call of remote that began outside the "
      "AutogradContext, so its inputs would get no gradient. Start the call inside the context "
      "or, if they are meant as constants, under NoGrad",
      operation, rank_);
}

void References::give_up(Referent& reference, const std::string& cause) {
  fail_creation(static_cast<UserReference&>(reference), cause);
}

void References::drive(std::shared_ptr<PendingAccess> access) {
  pending_.add(std::move(access), timeout_);
  if (!polled_) request_progress_thread();  // No message wakes it when a lock or a get is ready.
}

std::shared_ptr<Engine> References::engine() const {
  std::shared_ptr<Engine> engine = engine_.lock();
  if (!engine) refuse_ended("rpc");
  return engine;
}

bool References::poll(PollMode poll_mode) noexcept {
  if (pending_.empty() && !lifetimes_.has_outgoing()) return false;
  if (!comm::may_call_mpi() || (polled_ && on_background_thread()) || !try_enter()) return false;
  bool moved = false;
  try {
    moved = pending_.poll(poll_mode);
    for (auto& [owner, releases] : lifetimes_.take_outgoing()) {
      post_releases(*engine(), owner, std::move(releases));
      moved = true;
    }
  } catch (const std::exception& error) {
    warn(fmt::format("some remote values will live until shutdown: {}", error.what()));
  }
  leave();
  return moved;
}

void References::close() {
  ended_ = true;
  while (users_ > 0) std::this_thread::yield();
  free_all();
  window_.close();
}

// This may be called from within one of this rank's own accesses, so it cannot wait for them. The
// last one to leave frees everything.
void References::abandon() noexcept {
  ended_ = true;
  ++users_;
  last_user_frees_ = true;
  leave();
}

void References::free_all() noexcept {
  {
    const std::lock_guard lock(registry().mutex);
    registry().by_id.erase(id_);
  }
  const auto error = std::make_exception_ptr(StateError("rpc: the agent has shut down"));
  pending_.abandon(error);
  lifetimes_.close(error);
  if (!heap_) return;
  for (const auto& storage : heap_->close()) OwnerLock::of(storage)->move_out(*storage);
}

rpc::ReferenceStatistics References::statistics() const {
  return {.path = path_,
          .advice = window_.advice(),
          .heap_bytes = heap_ ? heap_->size() : 0,
          .heap_bytes_in_use = heap_ ? heap_->bytes_in_use() : 0,
          .heap_overflows = counters.heap_overflows,
          .live_values = lifetimes_.live_values(),
          .live_references = counters.live_references,
          .weight_refills = counters.weight_refills,
          .one_sided_reads = counters.one_sided_reads,
          .one_sided_writes = counters.one_sided_writes,
          .message_reads = counters.message_reads,
          .message_writes = counters.message_writes,
          .read_retries = counters.read_retries,
          .served_requests = counters.served_requests};
}

}  // namespace cohort::detail::rpc

namespace cohort::rpc {

detail::Reference Agent::own_erased(detail::KeptValue value) {
  detail::Reference reference = references_->make_reference("own", rank());
  references_->keep(reference, std::move(value));
  detail::rpc::poll_periodically();
  return reference;
}

detail::Reference Agent::reference_on(const Worker& callee) {
  return references_->make_reference("remote",
                                     callee.name() ? rank_of(*callee.name()) : callee.rank());
}

ReferenceStatistics Agent::reference_statistics() const { return references_->statistics(); }

}  // namespace cohort::rpc
