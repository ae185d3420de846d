// The callee's end of a call.

#include <algorithm>

#include "core/error/report.hpp"
#include "core/os/hash.hpp"
#include "core/trace/history.hpp"
#include "rpc/engine.hpp"

namespace cohort::detail::rpc {
namespace {

std::string read_name(ObjectReader& in) {
  std::string name(in.read_length(1), ' ');
  in.read(name.data(), name.size());
  return name;
}

/// An error grows with each nested call that it passes through, and there may be thousands.
std::string abridged(std::string text) {
  constexpr std::size_t head = 1000;
  constexpr std::size_t tail = 7000;
  if (text.size() > head + tail) text.replace(head, text.size() - head - tail, " [...] ");
  return text;
}

}  // namespace

/// A call that has arrived, until it is answered.
class Request final : public Job, public std::enable_shared_from_this<Request> {
 public:
  Request(Engine& engine, Message message) : engine_(engine), call_(std::move(message)) {
    is_top_level = !header().nested;
    can_be_rejected = header().kind == MessageKind::call;
  }

  void run() noexcept override {
    // Back-pressure on replies spares nested calls, which handlers wait for; blocking calls, which
    // add one reply a thread; and `remote` calls, whose values later handlers may wait for.
    const bool may_postpone = !header().nested && !header().awaited && !keeps_result();
    if (may_postpone && !engine_.has_room_for_reply(caller())) {
      return engine_.handler_scheduler_.postpone_current_job(caller());
    }
    current_fiber()->caller = caller();
    catch_into_reply([this] { serve(); });
    scope_.reset();
  }

  void reject(const std::string& cause) override { reply_with_error(MessageKind::threw, cause); }

  bool keeps_result() const noexcept { return header().keeps_result; }

  void read(const Sink& arguments) {
    engine_.codec_.read(call_, arguments.fills_in_place, [&](ObjectReader& in) {
      if (keeps_result()) read_name(in);
      std::unique_ptr<TensorHook> hook;
      if (header().has_context) {
        if (!engine_.tracker_) {
          fail<StateError>("the call carries a context, which this rank has not enabled");
        }
        hook = engine_.tracker_->adopt(context_, {caller(), false}, in);
        scope_.emplace(context_);
      }
      if (keeps_result()) result_reference_ = engine_.result_store_->read_reference(in);
      call_.tensors.wrap(hook.get());
      arguments.decode(in, arguments.slot);
    });
    // A handler that waits for long must not keep alive its packet, or the values that the
    // message's references refer to.
    call_.message.memory.reset();
    call_.references = {};
  }

  void answer(const Source& result) {
    note_untracked_results();
    reply(MessageKind::result, result);
  }

  void answer_by_keeping(KeptValue result) {
    note_untracked_results();
    result.has_lost_history = header().records && header().drops_history && engine_.tracker_ &&
                              engine_.tracker_->needs_history(result);
    const ValueInfo info = engine_.result_store_->keep(result_reference_, std::move(result));
    answer({&info, encode_result<ValueInfo>});
  }

  void answer_later(FutureState& state, std::function<void(Request&)> deliver) {
    state.add_waiter(1);  // The caller waits for it, so a send or a receive needs its deadline.
    const bool is_deferred = !state.done() && header().kind == MessageKind::call;
    if (is_deferred) count_deferred_reply(1);
    state.on_done([self = shared_from_this(), engine = engine_.shared_from_this(), &state,
                   is_deferred, deliver = std::move(deliver)] {
      self->catch_into_reply([&] {
        state.wait();
        deliver(*self);
      });
      if (is_deferred) self->count_deferred_reply(-1);
    });
  }

 private:
  const Header& header() const noexcept { return call_.message.header; }
  int caller() const noexcept { return call_.message.source; }

  /// Shutdown must wait for the reply even if the caller has timed out and forgotten the call.
  void count_deferred_reply(int change) noexcept {
    definition_->deferred_replies += change;
    engine_.deferred_replies_ += change;
  }

  /// If the handler's own calls or reads have dropped a history, treat its result as if an argument
  /// had lost one.
  void note_untracked_results() noexcept {
    const Fiber* const fiber = current_fiber();
    if (fiber != nullptr && fiber->has_untracked_result) call_.message.header.drops_history = true;
  }

  template <class Body>
  void catch_into_reply(Body body) noexcept {
    try {
      body();
    } catch (const RemoteError& error) {
      reply_with_error(MessageKind::threw, abridged(error.what()));
    } catch (...) {
      reply_with_error(MessageKind::threw, message_of(std::current_exception()));
    }
  }

  void serve() {
    // Find the reference first, so that `reply_with_error` can fail it. A call to this rank itself
    // needs none of that: the reply fails the reference, with the error's proper type.
    if (keeps_result() && caller() != engine_.link_.rank) {
      ObjectReader in("call", call_.message.body);
      name_ = read_name(in);
      result_referent_ = call_.references.referent(0);
    }
    const Engine::Definition* const definition = engine_.find_definition(header().function);
    if (definition == nullptr)
      return reply_with_error(MessageKind::undefined, engine_.defined_names());
    if (definition->signature->fingerprint != header().signature) {
      return reply_with_error(MessageKind::mismatched, readable_name(*definition->signature->type));
    }
    definition_ = definition;
    engine_.calls_served_.fetch_add(1, std::memory_order_relaxed);
    trace::Span span(trace::SpanKind::handler, *definition->name);
    span.describe([&](trace::Details& details) {
      details.peer = caller();
      if (header().kind == MessageKind::post) return;
      details.flow = flow_of(hash_of(engine_.identity_, caller()), header().id);
    });
    const std::uint64_t ticket =
        trace::call_history.begin(trace::SpanKind::handler, definition->name->c_str(), caller());
    try {
      definition->handler->serve(*this);
    } catch (...) {
      trace::call_history.finish(ticket, trace::Event::Outcome::failed);
      throw;
    }
    trace::call_history.finish(ticket, trace::Event::Outcome::done);
  }

  void reply_with_error(MessageKind kind, const std::string& text) {
    engine_.codec_.discard(call_);
    // A one-way call of an undefined function needs no warning. Its layer is not enabled on this
    // rank, so the call before it has already failed.
    if (header().kind == MessageKind::post && kind != MessageKind::undefined) {
      warn(fmt::format("a notice from rank {} failed: {}", caller(), text));
    }
    reply(kind, {&text, encode_result<std::string>});
    if (!result_referent_) return;
    const std::string cause = kind == MessageKind::threw       ? text
                              : kind == MessageKind::undefined ? "it is not defined there"
                                                               : "its signature differs there";
    engine_.result_store_->give_up(*result_referent_,
                                   fmt::format("{} from {} failed: {}", describe_call(name_),
                                               engine_.workers_.describe(caller()), cause));
  }

  void reply(MessageKind kind, const Source& value) {
    if (header().kind == MessageKind::post) return;
    const bool tracked = context_ && kind == MessageKind::result;
    OutgoingMessage message(caller(), value);
    message.header = {
        .kind = kind, .awaited = header().awaited, .has_context = tracked, .id = header().id};
    const auto hook =
        tracked ? engine_.tracker_->attach(*context_, {caller(), true}, message.out) : nullptr;
    message.write_value(hook.get(), &header());
    engine_.codec_.send(message);
  }

  Engine& engine_;
  IncomingMessage call_;
  const Engine::Definition* definition_ = nullptr;
  Reference result_reference_;
  /// What `result_reference_` refers to, known even if the arguments are never decoded.
  std::shared_ptr<Referent> result_referent_;
  std::string name_;
  std::shared_ptr<Context> context_;
  std::optional<ContextScope> scope_;
};

void Engine::on_call(Message message) {
  if (phase_ <= Phase::stopping) {
    return handler_scheduler_.submit(std::make_shared<Request>(*this, std::move(message)));
  }
  IncomingMessage call(std::move(message));
  codec_.discard(call);
  if (phase_ == Phase::aborted)
    codec_.endpoint().send(call.message.source, {.kind = MessageKind::aborted});
}

void Engine::add_handler(std::string_view name, const Signature& signature,
                         std::unique_ptr<Handler> handler) {
  if (name.empty()) fail("define: the function's name is empty");
  if (phase_ > Phase::stopping) {
    fail<StateError>("define \"{}\": the agent has been shut down", name);
  }
  const std::string& lasting_name = trace::lasting(name);
  const std::lock_guard lock(definitions_mutex_);
  const auto [entry, is_new] = definitions_.try_emplace(hash_of(name));
  if (!is_new) fail("define \"{}\": this agent already has a function of that name", name);
  entry->second.name = &lasting_name;
  entry->second.signature = &signature;
  entry->second.handler = std::move(handler);
}

const Engine::Definition* Engine::find_definition(std::uint64_t function) {
  const std::lock_guard lock(definitions_mutex_);
  const auto entry = definitions_.find(function);
  return entry != definitions_.end() ? &entry->second : nullptr;
}

std::string Engine::defined_names() {
  const std::lock_guard lock(definitions_mutex_);
  std::vector<std::string> names;
  for (const auto& [function, definition] : definitions_) {
    if (!definition.name->starts_with("cohort.")) names.push_back(*definition.name);
  }
  std::ranges::sort(names);
  return list_names(names, 16);
}

std::vector<std::string> Engine::names_with_deferred_replies() {
  const std::lock_guard lock(definitions_mutex_);
  std::vector<std::string> names;
  for (const auto& [function, definition] : definitions_) {
    if (definition.deferred_replies > 0) names.push_back(*definition.name);
  }
  return names;
}

}  // namespace cohort::detail::rpc

namespace cohort::detail::calls {

using namespace rpc;

void add_handler(Engine& engine, std::string_view name, const Signature& signature,
                 std::unique_ptr<Handler> handler) {
  engine.add_handler(name, signature, std::move(handler));
}

void read_arguments(Request& request, const Sink& arguments) { request.read(arguments); }

bool keeps_result(const Request& request) noexcept { return request.keeps_result(); }

void answer(Request& request, const Source& result) { request.answer(result); }

void answer_by_keeping(Request& request, KeptValue result) {
  request.answer_by_keeping(std::move(result));
}

void answer_later(Request& request, FutureState& state, std::function<void(Request&)> deliver) {
  request.answer_later(state, std::move(deliver));
}

}  // namespace cohort::detail::calls
