// Chooses how each read and write reaches a tensor: in place, one-sided, or by a call.

#include <cohort/rpc/references/reference.hpp>

#include <algorithm>

#include "comm/internal.hpp"
#include "core/async/fiber.hpp"
#include "core/error/report.hpp"
#include "rpc/references/access.hpp"
#include "rpc/references/calls.hpp"
#include "rpc/references/one_sided.hpp"
#include "rpc/references/references.hpp"
#include "rpc/references/user_reference.hpp"

namespace cohort::detail::rpc {
namespace {

using TensorPromise = std::shared_ptr<ValueState<Tensor>>;

std::optional<NodeTensor> find_on_node(const UserReference& user_reference) {
  const Window& window = user_reference.references()->window();
  const ValueInfo& info = user_reference.value().info();
  const Window::NodePeer* const owner = window.node_peer(user_reference.owner());
  if (owner == nullptr || info.seqlock == 0) return {};
  return NodeTensor(window, *owner, info);
}

/// Whether the tensor is on another host, and can be read through the window over the group.
bool is_inter_node(const UserReference& user_reference) {
  const Window& window = user_reference.references()->window();
  return user_reference.value().info().is_in_group_window && !user_reference.is_owner() &&
         window.node_peer(user_reference.owner()) == nullptr;
}

/// Call this on the owner, under the lock. It checks the dtype, which `Module::to` can change.
const Tensor& owned_tensor(const UserReference& user_reference) {
  const Tensor& tensor = user_reference.value().tensor();
  const DType known = user_reference.value().info().dtype;
  if (tensor.dtype() != known) {
    fail<StateError>(
        "rpc: a tensor that rank {} owns has been converted from {} to {}. Convert it before "
        "making a reference to it",
        user_reference.owner(), to_string(known), to_string(tensor.dtype()));
  }
  return tensor;
}

/// What a read or a write keeps from one try to the next.
struct RetryState {
  LockAttempt lock;
  int retries = 0;
};

AccessResult try_read(const UserReference& user_reference, const Selection& selection,
                      RetryState& retry, Tensor& result) {
  if (user_reference.is_owner()) {
    OwnerLock& owner_lock = *user_reference.value().owner_lock();
    if (!owner_lock.try_lock(retry.lock)) return AccessResult::locked;
    const Unlock unlock(owner_lock);
    const Tensor& tensor = owned_tensor(user_reference);
    result = copy_out(tensor, selection);
    user_reference.value().note_requires_grad(tensor.requires_grad());
    return AccessResult::done;
  }
  const std::optional<NodeTensor> tensor = find_on_node(user_reference);
  if (!tensor) return AccessResult::ask_owner;
  if (!result.defined()) result = empty_for(selection);
  const int earlier_retries = retry.retries;
  const AccessResult outcome = tensor->read(selection, bytes_in(result), retry.lock, retry.retries);
  References::Counters& counters = user_reference.references()->counters;
  if (retry.retries > earlier_retries) counters.read_retries += retry.retries - earlier_retries;
  if (outcome == AccessResult::done) ++counters.one_sided_reads;
  user_reference.value().note_requires_grad(tensor->requires_grad());
  return outcome;
}

bool writes_directly(const UserReference& user_reference) {
  return user_reference.is_owner() || find_on_node(user_reference);
}

AccessResult try_write(const UserReference& user_reference, PreparedUpdate& prepared,
                       RetryState& retry) {
  if (user_reference.is_owner()) {
    OwnerLock& owner_lock = *user_reference.value().owner_lock();
    if (!owner_lock.try_lock(retry.lock)) return AccessResult::locked;
    const Unlock unlock(owner_lock);
    owner_lock.begin_write();
    prepared.apply(owned_tensor(user_reference));
    return AccessResult::done;
  }
  const std::optional<NodeTensor> tensor = find_on_node(user_reference);
  const AccessResult outcome =
      tensor ? tensor->write(prepared, retry.lock) : AccessResult::ask_owner;
  if (outcome == AccessResult::done) ++user_reference.references()->counters.one_sided_writes;
  return outcome;
}

/// A read or write that may outlive its caller.
class Access : public PendingAccess, public std::enable_shared_from_this<Access> {
 public:
  Access(const char* operation, Reference reference, rpc::Part part, const RetryState& retry,
         TensorPromise promise = nullptr)
      : operation_(operation),
        reference_(std::move(reference)),
        user_reference_(*reference_.user_reference(operation)),
        part_(std::move(part)),
        promise_(promise ? std::move(promise) : std::make_shared<ValueState<Tensor>>()),
        retry_(retry) {}

  Future<Tensor> start() {
    Future<Tensor> future(promise_);
    when_known(reference_, [self = shared_from_this()](const std::exception_ptr& error) {
      self->begin(error);
    });
    return future;
  }

  void finish(const std::exception_ptr& error) noexcept final {
    try {
      if (error) std::rethrow_exception(error);
      if (outcome_ == AccessResult::ask_owner) return ask_owner();
      promise_->value = std::move(result_);
    } catch (...) {
      return promise_->finish(std::current_exception());
    }
    promise_->finish();
  }

  std::exception_ptr timeout_error() const override {
    return lock_timeout(operation_, user_reference_);
  }

 protected:
  /// Called once the selection is made, before the first step.
  virtual void prepare() = 0;
  virtual void ask_owner() = 0;

  const char* const operation_;
  const Reference reference_;
  const UserReference& user_reference_;
  const rpc::Part part_;
  const TensorPromise promise_;
  std::optional<Selection> selection_;
  RetryState retry_;
  AccessResult outcome_ = AccessResult::locked;
  Tensor result_;

 private:
  void begin(std::exception_ptr error) noexcept {
    try {
      if (error) std::rethrow_exception(error);
      const References::Use use(user_reference_, operation_);
      selection_.emplace(operation_, require_tensor(operation_, user_reference_), part_);
      prepare();
      if (!comm::may_call_mpi() || !step())
        return user_reference_.references()->drive(shared_from_this());
    } catch (...) {
      error = std::current_exception();
      if (has_pending_get()) comm::keep_forever(shared_from_this());
    }
    finish(error);
  }
};

class Read final : public Access {
 public:
  using Access::Access;

  bool step() override {
    if (!inter_node_) {
      outcome_ = try_read(user_reference_, *selection_, retry_, result_);
      return outcome_ != AccessResult::locked;
    }
    if (!inter_node_->poll()) return false;
    References::Counters& counters = user_reference_.references()->counters;
    counters.read_retries += inter_node_->retries();
    counters.one_sided_reads += inter_node_->succeeded() ? 1 : 0;
    user_reference_.value().note_requires_grad(inter_node_->requires_grad());
    outcome_ = inter_node_->succeeded() ? AccessResult::done : AccessResult::ask_owner;
    return true;
  }

  bool has_pending_get() const noexcept override { return inter_node_.has_value(); }

  std::exception_ptr timeout_error() const override {
    if (!inter_node_) return Access::timeout_error();
    return std::make_exception_ptr(TimeoutError(
        fmt::format("{}: a read from rank {} did not end within {}. Between hosts, MPI may need "
                    "the owner to make some MPI or Cohort call",
                    operation_, user_reference_.owner(),
                    comm::in_words(user_reference_.references()->timeout())),
        {user_reference_.owner()}));
  }

 private:
  void prepare() override {
    if (!is_inter_node(user_reference_)) return;
    result_ = empty_for(*selection_);
    inter_node_.emplace(user_reference_.references()->window(), user_reference_.owner(),
                        user_reference_.value().info(), *selection_, bytes_in(result_));
  }

  void ask_owner() override { call_to_read(reference_, part_, promise_); }

  std::optional<InterNodeRead> inter_node_;
};

class Write final : public Access {
 public:
  Write(const char* operation, Reference reference, rpc::Part part, Tensor values,
        const Update& update, const RetryState& retry)
      : Access(operation, std::move(reference), std::move(part), retry),
        values_(std::move(values)),
        update_(update) {}

  bool step() override {
    outcome_ = prepared_ ? try_write(user_reference_, *prepared_, retry_) : AccessResult::ask_owner;
    if (outcome_ == AccessResult::done) result_ = prepared_->take_old_values();
    return outcome_ != AccessResult::locked;
  }

 private:
  void prepare() override {
    check_update(operation_, *selection_, values_.layout(), update_);
    if (writes_directly(user_reference_))
      prepared_.emplace(operation_, *selection_, values_.view(), update_);
  }

  void ask_owner() override { call_to_write(reference_, part_, values_, update_, promise_); }

  const Tensor values_;
  const Update update_;
  std::optional<PreparedUpdate> prepared_;
};

Tensor read_now(const Reference& reference, const rpc::Part& part) {
  constexpr const char* operation = "to_here";
  const UserReference& user_reference = *reference.user_reference(operation);
  RetryState retry;
  if (user_reference.value().is_known()) {
    const References::Use use(user_reference, operation);
    const Selection selection(operation, require_tensor(operation, user_reference), part);
    Tensor result;
    if (try_read(user_reference, selection, retry, result) == AccessResult::done) return result;
  }
  return std::make_shared<Read>(operation, reference, part, retry)->start().get();
}

/// What to apply to the values of a read. Without a read hook they have no history, so a current
/// context is told if they should have had one.
References::ReadFinisher finisher_of(const References& references, const Reference& reference,
                                     const rpc::Part& part) {
  if (references.read_hook()) return references.read_hook()(reference, part);
  std::shared_ptr<Context> context = effective_context();
  if (!context) return {};
  return [context = std::move(context), reference](Tensor values) {
    if (reference.user_reference("to_here")->value().requires_grad())
      context->check_untracked_result();
    return values;
  };
}

}  // namespace

const ValueInfo& require_tensor(const char* operation, const UserReference& user_reference) {
  const ValueInfo& info = user_reference.value().info();
  if (!info.is_tensor) {
    fail<StateError>("{}: the tensor that rank {} owns is undefined", operation,
                     user_reference.owner());
  }
  return info;
}

std::exception_ptr lock_timeout(const char* operation, const UserReference& user_reference) {
  return std::make_exception_ptr(TimeoutError(fmt::format(
      "{}: a value that rank {} owns has been locked for {}. A rank holds a WriteLock on it, "
      "perhaps this very thread, or has stopped in the middle of a write",
      operation, user_reference.owner(), comm::in_words(user_reference.references()->timeout()))));
}

Future<Tensor> start_read(const Reference& reference, rpc::Part part, TensorPromise state) {
  return std::make_shared<Read>("to_here", reference, std::move(part), RetryState(),
                                std::move(state))
      ->start();
}

Future<Tensor> start_write(const char* operation, const Reference& reference, rpc::Part part,
                           Tensor values, const Update& update) {
  return std::make_shared<Write>(operation, reference, std::move(part), std::move(values), update,
                                 RetryState())
      ->start();
}

}  // namespace cohort::detail::rpc

namespace cohort::detail {

using namespace rpc;

bool Reference::is_one_sided() const {
  constexpr const char* operation = "is_one_sided";
  if (info(operation).seqlock == 0) return false;
  const References::Use use(*user_reference_, operation);
  if (user_reference_->is_owner()) return user_reference_->value().owner_lock()->is_in_heap();
  const std::optional<NodeTensor> tensor = find_on_node(*user_reference_);
  return tensor ? tensor->is_present() : is_inter_node(*user_reference_);
}

Tensor Reference::read(const rpc::Part& part) const {
  const References::ReadFinisher finish = finisher_of(enter("to_here", *this), *this, part);
  return finish ? finish(read_now(*this, part)) : read_now(*this, part);
}

Future<Tensor> Reference::read_async(rpc::Part part) const {
  const References& references = enter("to_here", *this);
  if (const References::ReadStateHook& hook = references.read_state_hook()) {
    if (TensorPromise state = hook(*this, part)) {
      return start_read(*this, std::move(part), std::move(state));
    }
  }
  const References::ReadFinisher finish = finisher_of(references, *this, part);
  Future<Tensor> values = start_read(*this, std::move(part));
  if (!finish) return values;
  return values.then([finish](Tensor& tensor) { return finish(std::move(tensor)); });
}

Tensor Reference::write(const char* operation, const rpc::Part& part, const ConstView& values,
                        const Update& update) const {
  enter(operation, *this);
  RetryState retry;
  if (user_reference_->value().is_known()) {
    const References::Use use(*user_reference_, operation);
    if (writes_directly(*user_reference_)) {
      const Selection selection(operation, require_tensor(operation, *user_reference_), part);
      PreparedUpdate prepared(operation, selection, values, update);
      if (try_write(*user_reference_, prepared, retry) == AccessResult::done)
        return prepared.take_old_values();
    }
  }
  return std::make_shared<Write>(operation, *this, part, host_copy(values), update, retry)
      ->start()
      .get();
}

Future<Tensor> Reference::write_async(const char* operation, rpc::Part part,
                                      const ConstView& values, const Update& update) const {
  References& references = enter(operation, *this);
  const std::size_t bytes = values.nbytes() + part.indices.size() * sizeof(std::int64_t);
  Future<Tensor> write = start_write(operation, *this, std::move(part), host_copy(values), update);
  references.write_backlog().add(shared_state_of(write), bytes);
  return write;
}

}  // namespace cohort::detail
