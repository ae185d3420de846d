// Chooses how each read and write reaches a tensor: in place, one-sided, or by a call.

#include <cohort/rpc/references/reference.hpp>

#include <algorithm>

#include "comm/base/wording.hpp"
#include "comm/transport/mpi/process.hpp"
#include "core/async/fiber.hpp"
#include "core/error/report.hpp"
#include "rpc/references/access.hpp"
#include "rpc/references/calls.hpp"
#include "rpc/references/holding.hpp"
#include "rpc/references/one_sided.hpp"
#include "rpc/references/references.hpp"

namespace cohort::detail {
namespace {

using TensorPromise = std::shared_ptr<ValueState<Tensor>>;

std::optional<NeighbourTensor> find_neighbour(const Holding& holding) {
  const Window& window = holding.references()->window();
  const ValueInfo& placement = holding.value().placement();
  const Window::Neighbour* const owner = window.neighbour(holding.owner());
  if (owner == nullptr || placement.latch == 0) return {};
  return NeighbourTensor(window, *owner, placement);
}

/// Whether the tensor is in reach of the window over the group alone.
bool is_distant(const Holding& holding) {
  const Window& window = holding.references()->window();
  return window.spans_hosts() && holding.value().placement().latch != 0 && !holding.is_owner() &&
         window.neighbour(holding.owner()) == nullptr;
}

/// On the owner, under the lock. `Module::to` can give the handle other elements.
const Tensor& owned_tensor(const Holding& holding) {
  const Tensor& tensor = holding.value().tensor();
  const DType known = holding.value().placement().dtype;
  if (tensor.dtype() != known) {
    fail<StateError>(
        "rpc: a tensor that rank {} owns has been converted from {} to {}. Convert it before "
        "making a reference to it",
        holding.owner(), to_string(known), to_string(tensor.dtype()));
  }
  return tensor;
}

/// What a read or a write keeps from one try to the next.
struct Tries {
  LockAttempt lock;
  int retries = 0;
};

Attempt try_read(const Holding& holding, const Selection& selection, Tries& tries, Tensor& result) {
  if (holding.is_owner()) {
    Cell& cell = *holding.value().cell();
    if (!cell.try_lock(tries.lock)) return Attempt::locked;
    const Unlock unlock(cell);
    const Tensor& tensor = owned_tensor(holding);
    result = copy_out(tensor, selection);
    holding.value().note_requires_grad(tensor.requires_grad());
    return Attempt::done;
  }
  const std::optional<NeighbourTensor> tensor = find_neighbour(holding);
  if (!tensor) return Attempt::ask_owner;
  if (!result.defined()) result = empty_for(selection);
  const int earlier_retries = tries.retries;
  const Attempt attempt = tensor->read(selection, bytes_in(result), tries.lock, tries.retries);
  References::Tally& tally = holding.references()->tally;
  if (tries.retries > earlier_retries) tally.read_retries += tries.retries - earlier_retries;
  if (attempt == Attempt::done) ++tally.one_sided_reads;
  holding.value().note_requires_grad(tensor->requires_grad());
  return attempt;
}

bool writes_directly(const Holding& holding) {
  return holding.is_owner() || find_neighbour(holding);
}

Attempt try_write(const Holding& holding, Change& change, Tries& tries) {
  if (holding.is_owner()) {
    Cell& cell = *holding.value().cell();
    if (!cell.try_lock(tries.lock)) return Attempt::locked;
    const Unlock unlock(cell);
    cell.begin_write();
    change.apply(owned_tensor(holding));
    return Attempt::done;
  }
  const std::optional<NeighbourTensor> tensor = find_neighbour(holding);
  const Attempt attempt = tensor ? tensor->write(change, tries.lock) : Attempt::ask_owner;
  if (attempt == Attempt::done) ++holding.references()->tally.one_sided_writes;
  return attempt;
}

/// A read or write that may outlive its caller.
class Access : public PendingAccess, public std::enable_shared_from_this<Access> {
 public:
  Access(const char* operation, Reference reference, rpc::Part part, const Tries& tries,
         TensorPromise promise = nullptr)
      : operation_(operation),
        reference_(std::move(reference)),
        holding_(*reference_.holding(operation)),
        part_(std::move(part)),
        promise_(promise ? std::move(promise) : std::make_shared<ValueState<Tensor>>()),
        tries_(tries) {}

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
      if (attempt_ == Attempt::ask_owner) return ask_owner();
      promise_->value = std::move(result_);
    } catch (...) {
      return promise_->finish(std::current_exception());
    }
    promise_->finish();
  }

  std::exception_ptr lateness() const override { return lock_timeout(operation_, holding_); }

 protected:
  /// Called once the selection is made, before the first step.
  virtual void prepare() = 0;
  virtual void ask_owner() = 0;

  const char* const operation_;
  const Reference reference_;
  const Holding& holding_;
  const rpc::Part part_;
  const TensorPromise promise_;
  std::optional<Selection> selection_;
  Tries tries_;
  Attempt attempt_ = Attempt::locked;
  Tensor result_;

 private:
  void begin(std::exception_ptr error) noexcept {
    try {
      if (error) std::rethrow_exception(error);
      const References::Use use(holding_, operation_);
      selection_.emplace(operation_, require_tensor(operation_, holding_), part_);
      prepare();
      if (!may_call_mpi() || !step()) return holding_.references()->drive(shared_from_this());
    } catch (...) {
      error = std::current_exception();
      if (is_exposed()) keep_forever(shared_from_this());
    }
    finish(error);
  }
};

class Read final : public Access {
 public:
  using Access::Access;

  bool step() override {
    if (!distant_) {
      attempt_ = try_read(holding_, *selection_, tries_, result_);
      return attempt_ != Attempt::locked;
    }
    if (!distant_->poll()) return false;
    References::Tally& tally = holding_.references()->tally;
    tally.read_retries += distant_->retries();
    tally.one_sided_reads += distant_->succeeded() ? 1 : 0;
    holding_.value().note_requires_grad(distant_->requires_grad());
    attempt_ = distant_->succeeded() ? Attempt::done : Attempt::ask_owner;
    return true;
  }

  bool is_exposed() const noexcept override { return distant_.has_value(); }

  std::exception_ptr lateness() const override {
    if (!distant_) return Access::lateness();
    return std::make_exception_ptr(TimeoutError(
        fmt::format("{}: a read from rank {} did not end within {}. Between hosts, MPI may need "
                    "the owner to make some MPI or Cohort call",
                    operation_, holding_.owner(), in_words(holding_.references()->timeout())),
        {holding_.owner()}));
  }

 private:
  void prepare() override {
    if (!is_distant(holding_)) return;
    result_ = empty_for(*selection_);
    distant_.emplace(holding_.references()->window(), holding_.owner(),
                     holding_.value().placement(), *selection_, bytes_in(result_));
  }

  void ask_owner() override { call_to_read(reference_, part_, promise_); }

  std::optional<DistantRead> distant_;
};

class Write final : public Access {
 public:
  Write(const char* operation, Reference reference, rpc::Part part, Tensor values,
        const Update& update, const Tries& tries)
      : Access(operation, std::move(reference), std::move(part), tries),
        values_(std::move(values)),
        update_(update) {}

  bool step() override {
    attempt_ = change_ ? try_write(holding_, *change_, tries_) : Attempt::ask_owner;
    if (attempt_ == Attempt::done) result_ = change_->take_old_values();
    return attempt_ != Attempt::locked;
  }

 private:
  void prepare() override {
    check_update(operation_, *selection_, values_.layout(), update_);
    if (writes_directly(holding_))
      change_.emplace(operation_, *selection_, values_.view(), update_);
  }

  void ask_owner() override { call_to_write(reference_, part_, values_, update_, promise_); }

  const Tensor values_;
  const Update update_;
  std::optional<Change> change_;
};

Tensor read_now(const Reference& reference, const rpc::Part& part) {
  constexpr const char* operation = "to_here";
  const Holding& holding = *reference.holding(operation);
  Tries tries;
  if (holding.value().is_known()) {
    const References::Use use(holding, operation);
    const Selection selection(operation, require_tensor(operation, holding), part);
    Tensor result;
    if (try_read(holding, selection, tries, result) == Attempt::done) return result;
  }
  return std::make_shared<Read>(operation, reference, part, tries)->start().get();
}

/// Without a hook, the read keeps no history, which a context must be told of.
References::ReadFinisher finisher_of(const References& references, const Reference& reference,
                                     const rpc::Part& part) {
  if (references.read_hook()) return references.read_hook()(reference, part);
  std::shared_ptr<Context> context = effective_context();
  if (!context) return {};
  return [context = std::move(context), reference](Tensor values) {
    if (reference.holding("to_here")->value().requires_grad()) context->check_untracked_result();
    return values;
  };
}

}  // namespace

const ValueInfo& require_tensor(const char* operation, const Holding& holding) {
  const ValueInfo& placement = holding.value().placement();
  if (!placement.is_tensor) {
    fail<StateError>("{}: the tensor that rank {} owns is undefined", operation, holding.owner());
  }
  return placement;
}

std::exception_ptr lock_timeout(const char* operation, const Holding& holding) {
  return std::make_exception_ptr(TimeoutError(fmt::format(
      "{}: a value that rank {} owns has been locked for {}. A rank holds a WriteLock on it, "
      "perhaps this very thread, or has stopped in the middle of a write",
      operation, holding.owner(), in_words(holding.references()->timeout()))));
}

Future<Tensor> start_read(const Reference& reference, rpc::Part part, TensorPromise state) {
  return std::make_shared<Read>("to_here", reference, std::move(part), Tries(), std::move(state))
      ->start();
}

Future<Tensor> start_write(const char* operation, const Reference& reference, rpc::Part part,
                           Tensor values, const Update& update) {
  return std::make_shared<Write>(operation, reference, std::move(part), std::move(values), update,
                                 Tries())
      ->start();
}

bool Reference::is_one_sided() const {
  constexpr const char* operation = "is_one_sided";
  if (placement(operation).latch == 0) return false;
  const References::Use use(*holding_, operation);
  if (holding_->is_owner()) return holding_->value().cell()->is_in_heap();
  const std::optional<NeighbourTensor> tensor = find_neighbour(*holding_);
  return tensor ? tensor->is_present() : is_distant(*holding_);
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
  Tries tries;
  if (holding_->value().is_known()) {
    const References::Use use(*holding_, operation);
    if (writes_directly(*holding_)) {
      const Selection selection(operation, require_tensor(operation, *holding_), part);
      Change change(operation, selection, values, update);
      if (try_write(*holding_, change, tries) == Attempt::done) return change.take_old_values();
    }
  }
  return std::make_shared<Write>(operation, *this, part, host_copy(values), update, tries)
      ->start()
      .get();
}

Future<Tensor> Reference::write_async(const char* operation, rpc::Part part,
                                      const ConstView& values, const Update& update) const {
  References& references = enter(operation, *this);
  const std::size_t bytes = values.nbytes() + part.indices.size() * sizeof(std::int64_t);
  Future<Tensor> write = start_write(operation, *this, std::move(part), host_copy(values), update);
  references.write_backlog().add(write.state(), bytes);
  return write;
}

}  // namespace cohort::detail
