#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <tuple>

#include <cohort/core/future.hpp>
#include <cohort/rpc/function.hpp>
#include <cohort/rpc/options.hpp>
#include <cohort/rpc/references/reference.hpp>
#include <cohort/rpc/worker.hpp>
#include <cohort/serial/serial.hpp>

// Where the templates of agent.hpp end: the compiled library sees values through callbacks.

namespace cohort::detail::rpc {
class Engine;
class Request;
}  // namespace cohort::detail::rpc

namespace cohort::detail::calls {

using rpc::Request;

template <class T>
using Plain = std::remove_cvref_t<T>;

/// A copy of a polymorphic argument, which throws where `T` itself would slice.
template <class T>
struct Unsliced {
  template <std::convertible_to<T> Object>
  Unsliced(Object&& object) : value(unsliced<T>(std::forward<Object>(object))) {}

  /// For a list in braces.
  template <class... Parts>
  requires(sizeof...(Parts) != 1) && std::constructible_from<T, Parts...> Unsliced(Parts&&... parts)
      : value(std::forward<Parts>(parts)...) {}

  T value;
};

/// How an asynchronous call takes an argument.
template <class T>
using ByValue = std::conditional_t<std::is_polymorphic_v<Plain<T>>, Unsliced<Plain<T>>, Plain<T>>;

template <class T>
T&& take_argument(T& argument) noexcept {
  return std::move(argument);
}

template <class T>
T&& take_argument(Unsliced<T>& argument) noexcept {
  return std::move(argument.value);
}

/// What caller and callee must agree on.
struct Signature {
  std::uint64_t fingerprint;
  const std::type_info* type;
};

Signature make_signature(const TypeInfo& arguments, const TypeInfo* result,
                         const std::type_info& result_type, const std::type_info& type);

template <class Result, class... Parameters>
const Signature& signature_of() {
  static const Signature signature = [] {
    const TypeInfo* result = nullptr;
    if constexpr (!std::is_void_v<Result> && !cohort::rpc::stays_with_owner<Result>) {
      result = &type_info_of<Result>();
    }
    return make_signature(type_info_of<std::tuple<Parameters...>>(), result, typeid(Result),
                          typeid(Result(Parameters...)));
  }();
  return signature;
}

/// Arguments or a result, on their way out.
struct Source {
  const void* object = nullptr;
  void (*encode)(ObjectWriter& out, const void* object) = nullptr;  ///< Null for `void`.
  Arrays arrays = Arrays::copied;
  std::shared_ptr<const void> owner{};  ///< Keeps borrowed arrays alive until they are sent.
};

/// Where incoming arguments or an incoming result are decoded to.
struct Sink {
  void* slot = nullptr;
  void (*decode)(ObjectReader& in, void* slot) = nullptr;  ///< Null for `void`.
  bool fills_in_place = true;
};

template <class T>
void encode_result(ObjectWriter& out, const void* object) {
  require_whole(*static_cast<const T*>(object));
  out.put(*static_cast<const T*>(object));
}

/// Encodes a tuple of values, or of C++ references to them, as `Codec` encodes a tuple of values.
template <class Tuple>
void encode_arguments(ObjectWriter& out, const void* object) {
  if (std::tuple_size_v<Tuple> == 0) out.write_number(0);
  std::apply([&](const auto&... parts) { ((require_whole(parts), out.put(parts)), ...); },
             *static_cast<const Tuple*>(object));
}

/// Moves `object` to the heap, so that its large arrays can be sent in place after the caller has
/// returned. A small, trivial object has no such arrays, and stays where it is.
template <class T>
Source source_taking(T& object, void (*encode)(ObjectWriter&, const void*)) {
  if constexpr (std::is_trivially_destructible_v<T> && sizeof(T) < payload_threshold) {
    return {std::addressof(object), encode};
  } else {
    auto owner = std::make_shared<const T>(std::move(object));
    return {owner.get(), encode, Arrays::borrowed_unshared, owner};
  }
}

template <class T>
Sink sink_into(std::optional<T>& slot) {
  return {&slot,
          [](ObjectReader& in, void* erased) {
            in.get_object(emplace_blank(*static_cast<std::optional<T>*>(erased)));
          },
          type_info_of<T>().fills_in_place};
}

// The caller's side.

/// Whether a call counts towards back-pressure and timeouts. Cohort's own do not: they never wait
/// or poll in starting, and have no deadline unless their options give one.
enum class CallClass : std::uint8_t { user, system };

struct CallSpec {
  cohort::rpc::Worker callee;
  std::string_view name;
  const Signature& signature;
  cohort::rpc::CallOptions options{};
  CallClass call_class = CallClass::user;
  /// A `Reference` under which the callee keeps the result. The reply is then a `ValueInfo`.
  Source keep_as{};
};

void start_call(rpc::Engine& engine, const CallSpec& call, const Source& arguments,
                std::shared_ptr<FutureState> state, const Sink& result);

/// Returns or throws only once the arguments are no longer in use.
void call_and_wait(rpc::Engine& engine, const CallSpec& call, const Source& arguments,
                   const std::shared_ptr<FutureState>& state, const Sink& result);

/// A call with no reply. It never waits, and is dropped if the agent has ended.
void post_call(rpc::Engine& engine, const CallSpec& call, const Source& arguments);

template <class Reply>
Sink sink_of(ValueState<Reply>& state) {
  static_assert(!cohort::rpc::stays_with_owner<Reply>,
                "cohort: this result stays with its owner. Use remote in place of call");
  if constexpr (std::is_void_v<Reply>) {
    return {};
  } else {
    return sink_into(state.value);
  }
}

template <class Reply, class... Parameters>
Reply call(rpc::Engine& engine, const CallSpec& spec, const Parameters&... arguments) {
  using Tuple = std::tuple<const Parameters&...>;
  const Tuple tuple(arguments...);
  const auto state = std::make_shared<ValueState<Reply>>();
  call_and_wait(engine, spec, {&tuple, encode_arguments<Tuple>, Arrays::borrowed}, state,
                sink_of(*state));
  if constexpr (!std::is_void_v<Reply>) return std::move(*state->value);
}

/// Moves from the arguments.
template <class Reply, class... Parameters>
Future<Reply> call_async(rpc::Engine& engine, const CallSpec& spec, Parameters&... arguments) {
  using Tuple = std::tuple<Plain<decltype(take_argument(arguments))>...>;
  Tuple tuple(take_argument(arguments)...);
  auto state = std::make_shared<ValueState<Reply>>();
  start_call(engine, spec, source_taking(tuple, encode_arguments<Tuple>), state, sink_of(*state));
  return Future<Reply>(std::move(state));
}

// The callee's side.

class Handler {
 public:
  virtual ~Handler() = default;

  /// Reads the arguments, and answers now or later. An exception becomes the answer.
  virtual void serve(Request& request) = 0;
};

void add_handler(rpc::Engine& engine, std::string_view name, const Signature& signature,
                 std::unique_ptr<Handler> handler);

void read_arguments(Request& request, const Sink& arguments);
bool keeps_result(const Request& request) noexcept;
void answer(Request& request, const Source& result);
void answer_by_keeping(Request& request, KeptValue result);

/// Calls `deliver` once `state` has a value, and answers with any error.
void answer_later(Request& request, FutureState& state, std::function<void(Request&)> deliver);

template <class T>
inline constexpr bool is_future = false;

template <class T>
inline constexpr bool is_future<Future<T>> = true;

template <class Body, class Result, class... Parameters>
class TypedHandler final : public Handler {
  static_assert(std::is_invocable_v<Body&, Parameters&&...>,
                "cohort: the handler cannot take the function's parameters. Take each by value, "
                "by const reference or by rvalue reference");
  using Returned = Plain<std::invoke_result_t<Body&, Parameters&&...>>;

 public:
  explicit TypedHandler(Body body) : body_(std::move(body)) {}

  void serve(Request& request) override {
    std::optional<std::tuple<Parameters...>> arguments;
    read_arguments(request, sink_into(arguments));
    if constexpr (is_future<Returned>) {
      static_assert(std::is_same_v<Returned, Future<Result>>,
                    "cohort: the handler's future must be of the function's result");
      const auto future = std::make_shared<Returned>(std::apply(body_, std::move(*arguments)));
      answer_later(request, shared_state_of(*future),
                   [future](Request& later) { share(later, future); });
    } else if constexpr (std::is_void_v<Result>) {
      std::apply(body_, std::move(*arguments));
      answer(request, {});
    } else {
      Result result = run(*arguments);
      arguments.reset();  // A tensor that is passed through then has one owner, and needs no copy.
      if (keeps_result(request)) return answer_by_keeping(request, keep_value(std::move(result)));
      if constexpr (!cohort::rpc::stays_with_owner<Result>) {
        answer(request, source_taking(result, encode_result<Result>));
      }
    }
  }

 private:
  Result run(std::tuple<Parameters...>& arguments) {
    if constexpr (MaySlice<Returned, Result>) {
      return unsliced<Result>(std::apply(body_, std::move(arguments)));
    } else {
      return std::apply(body_, std::move(arguments));
    }
  }

  /// One future may answer many calls, so its value stays where it is.
  static void share(Request& request, const std::shared_ptr<Future<Result>>& future) {
    if constexpr (std::is_void_v<Result>) {
      answer(request, {});
    } else if (keeps_result(request)) {
      answer_by_keeping(request, keep_value(Future<Result>(*future).get()));
    } else if constexpr (!cohort::rpc::stays_with_owner<Result>) {
      answer(request, {std::addressof(future->get()), encode_result<Result>,
                       Arrays::borrowed_unshared, future});
    }
  }

  Body body_;
};

template <class Result, class... Parameters, class Body>
void define(rpc::Engine& engine, const cohort::rpc::Function<Result(Parameters...)>& function,
            Body body) {
  add_handler(engine, function.name(), signature_of<Result, Plain<Parameters>...>(),
              std::make_unique<TypedHandler<Body, Result, Plain<Parameters>...>>(std::move(body)));
}

template <class Result, class... Parameters>
CallSpec spec_of(const cohort::rpc::Worker& callee,
                 const cohort::rpc::Function<Result(Parameters...)>& function,
                 const cohort::rpc::CallOptions& options = {},
                 CallClass call_class = CallClass::user) {
  return {callee, function.name(), signature_of<Result, Plain<Parameters>...>(), options,
          call_class};
}

// For Cohort's own functions.

template <class... Parameters>
void post(rpc::Engine& engine, int callee,
          const cohort::rpc::Function<void(Parameters...)>& function,
          Plain<Parameters>... arguments) {
  using Tuple = std::tuple<Plain<Parameters>...>;
  Tuple tuple(std::move(arguments)...);
  post_call(engine, spec_of(callee, function, {}, CallClass::system),
            source_taking(tuple, encode_arguments<Tuple>));
}

}  // namespace cohort::detail::calls
