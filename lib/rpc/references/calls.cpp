#include "rpc/references/calls.hpp"

#include <cohort/core/promise.hpp>
#include <cohort/rpc/references/rref.hpp>

#include "core/async/stateful_context.hpp"
#include "core/error/report.hpp"
#include "rpc/references/access.hpp"
#include "rpc/references/references.hpp"
#include "rpc/references/user_reference.hpp"

namespace cohort::detail::rpc {
namespace {

/// A value of any type, which stays locked until it has been encoded. The caller decodes it as the
/// type that it knows from its reference.
struct LockedValue {
  KeptValue value;
  mutable std::shared_ptr<void> lock;
};

struct ReadReply {
  Tensor values;
  bool requires_grad = false;  ///< Of the owner's tensor.
};

/// Unpacks a `ReadReply` as it is decoded. A continuation could do that, but would queue behind
/// handlers.
struct ReadSlot {
  std::shared_ptr<ValueState<Tensor>> result;
  std::shared_ptr<Value> value;

  static void decode(ObjectReader& in, void* erased) {
    const auto& slot = *static_cast<const ReadSlot*>(erased);
    ReadReply reply;
    in.get_object(reply);
    slot.result->value = std::move(reply.values);
    slot.value->note_requires_grad(reply.requires_grad);
  }
};

// Each request carries a reference, whose weight keeps the value alive even after a timeout.
constexpr rpc::Function<ValueInfo(Reference)> locate_call{"cohort.rref.locate"};
constexpr rpc::Function<LockedValue(Reference)> fetch_call{"cohort.rref.fetch"};
constexpr rpc::Function<ReadReply(Reference, rpc::Part)> read_call{"cohort.rref.read"};
constexpr rpc::Function<Tensor(Reference, rpc::Part, Tensor, Update)> write_call{
    "cohort.rref.write"};
constexpr rpc::Function<void(Reference, std::string)> failure_notice{"cohort.rref.failed"};
constexpr rpc::Function<void(std::vector<Release>)> release_notice{"cohort.rref.release"};

/// Calls the owner of `reference`, which is the first argument.
template <auto Send = calls::start_call, class Result, class... Parameters>
void call_owner(const rpc::Function<Result(Reference, Parameters...)>& function,
                std::shared_ptr<FutureState> state, const calls::Sink& result,
                const Reference& reference, const Parameters&... arguments) {
  using Tuple = std::tuple<Reference, Parameters...>;
  const References& references = References::of(*reference.user_reference("rpc"), "rpc");
  const rpc::CallOptions options{.timeout = references.timeout()};
  const auto tuple = std::make_shared<const Tuple>(reference, arguments...);
  Send(*references.engine(),
       calls::spec_of(reference.owner(), function, options, calls::CallClass::system),
       {tuple.get(), calls::encode_arguments<Tuple>, Arrays::borrowed, tuple}, std::move(state),
       result);
}

References::Counters& counters_of(const Reference& reference) {
  return References::of(*reference.user_reference("rpc"), "rpc").counters;
}

// This returns a future instead of waiting. Many suspended handlers could use up the stacks, and so
// block the very call that makes the value.
Future<ValueInfo> serve_locate(const Reference& reference) {
  ++counters_of(reference).served_requests;
  const Promise<ValueInfo> info;
  when_known(reference, [reference, info](const std::exception_ptr& error) {
    try {
      if (error) std::rethrow_exception(error);
      info.set_value(reference.info("to_here"));
    } catch (...) {
      info.set_error(std::current_exception());
    }
  });
  return info.future();
}

LockedValue serve_fetch(const Reference& reference) {
  ++counters_of(reference).served_requests;
  reference.local_operand("to_here");
  const KeptValue& value = reference.user_reference("to_here")->value().kept();
  if (value.encode == nullptr) fail("to_here: a value of this type stays with its owner");
  return {value, lock_value("to_here", reference)};
}

Future<ReadReply> serve_read(const Reference& reference, rpc::Part part) {
  ++counters_of(reference).served_requests;
  return start_read(reference, std::move(part)).then([reference](Tensor& values) {
    return ReadReply{std::move(values),
                     reference.user_reference("to_here")->value().requires_grad()};
  });
}

Future<Tensor> serve_write(const Reference& reference, rpc::Part part, Tensor values,
                           const Update& update) {
  ++counters_of(reference).served_requests;
  const char* const operation = update.fetch ? "fetch_and_add" : update.op ? "accumulate" : "put";
  return start_write(operation, reference, std::move(part), std::move(values), update);
}

/// Passes the outcome of `answer` to the reference's `Value`, or else to `on_error`.
template <class OnError>
void resolve_from(const Reference& reference, const Future<ValueInfo>& answer, OnError on_error) {
  const ContextScope no_context(nullptr);
  shared_state_of(answer).on_done([reference, answer, on_error] {
    try {
      reference.user_reference("remote")->value().resolve(answer.get());
    } catch (...) {
      on_error(reference, std::current_exception());
    }
  });
}

}  // namespace

void define_reference_calls(Engine& engine, const std::shared_ptr<References>& references) {
  calls::define(engine, locate_call, serve_locate);
  calls::define(engine, read_call, serve_read);
  calls::define(engine, fetch_call, serve_fetch);
  calls::define(engine, write_call, serve_write);
  calls::define(engine, failure_notice, [](const Reference& reference, const std::string& cause) {
    fail_creation(*reference.user_reference("remote"), cause);
  });
  calls::define(engine, release_notice, [references](const std::vector<Release>& releases) {
    references->lifetimes().return_weight(releases);
  });
}

void fail_creation(const UserReference& user_reference, const std::string& cause) {
  const RemoteError error(fmt::format("the value that rank {} was to own could not be made: {}",
                                      user_reference.owner(), cause),
                          user_reference.owner());
  user_reference.value().fail(std::make_exception_ptr(error));
}

void call_to_locate(const Reference& reference) {
  const ContextScope no_context(nullptr);
  const auto state = std::make_shared<ValueState<ValueInfo>>();
  call_owner(locate_call, state, calls::sink_of(*state), reference);
  // The error may be a timeout, so the next use asks again.
  resolve_from(reference, Future<ValueInfo>(state),
               [](const Reference& lost, const std::exception_ptr& error) {
                 lost.user_reference("to_here")->value().fail_waiters(error);
               });
}

void call_to_read(const Reference& reference, const rpc::Part& part,
                  const std::shared_ptr<ValueState<Tensor>>& result) {
  const ContextScope no_context(nullptr);
  ++counters_of(reference).message_reads;
  const auto slot = std::make_shared<ReadSlot>(
      ReadSlot{result, reference.user_reference("to_here")->shared_value()});
  call_owner(read_call, {slot, result.get()},
             {slot.get(), ReadSlot::decode, type_info_of<ReadReply>().fills_in_place}, reference,
             part);
}

void call_to_write(const Reference& reference, const rpc::Part& part, const Tensor& values,
                   const Update& update, const std::shared_ptr<ValueState<Tensor>>& result) {
  const ContextScope no_context(nullptr);
  ++counters_of(reference).message_writes;
  call_owner(write_call, result, calls::sink_of(*result), reference, part, values, update);
}

void post_releases(Engine& engine, int owner, std::vector<Release> releases) {
  calls::post(engine, owner, release_notice, std::move(releases));
}

}  // namespace cohort::detail::rpc

namespace cohort::detail {

using namespace rpc;

template <>
struct Codec<LockedValue> {
  static void describe(Description& type) { type.word("any value"); }

  static void encode(ObjectWriter& out, const LockedValue& locked) {
    const std::shared_ptr<void> lock = std::move(locked.lock);
    const auto arrays = out.at_least(Arrays::copied);
    locked.value.encode(out, locked.value.object.get());
  }
};

// Only the caller sees every way in which a creation can fail, such as a timeout.
void await_creation(const Reference& reference, const Future<ValueInfo>& info) {
  resolve_from(reference, info, [](const Reference& failed, const std::exception_ptr& error) {
    const UserReference& user_reference = *failed.user_reference("remote");
    user_reference.value().fail(error);
    if (user_reference.is_owner()) return;
    try {
      calls::post(*user_reference.references()->engine(), user_reference.owner(), failure_notice,
                  failed, message_of(error));
    } catch (const StateError&) {  // NOLINT(bugprone-empty-catch): the agent has ended.
    }
  });
}

void start_fetch(const Reference& reference, std::shared_ptr<FutureState> state,
                 const calls::Sink& result) {
  enter("to_here", reference).require_started("to_here");
  const auto fetch =
      in_context(effective_context(), [=] { call_owner(fetch_call, state, result, reference); });
  when_known(reference, [=](const std::exception_ptr& error) {
    try {
      if (error) std::rethrow_exception(error);
      reference.info("to_here");
      if (!reference.is_owner()) ++counters_of(reference).message_reads;
      fetch();
    } catch (...) {
      state->finish(std::current_exception());
    }
  });
}

void fetch_and_wait(const Reference& reference, const std::shared_ptr<FutureState>& state,
                    const calls::Sink& result) {
  enter("to_here", reference).require_started("to_here");
  reference.info("to_here");
  if (!reference.is_owner()) ++counters_of(reference).message_reads;
  call_owner<calls::call_and_wait>(fetch_call, state, result, reference);
}

}  // namespace cohort::detail
