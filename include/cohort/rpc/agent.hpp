#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <cohort/comm/group.hpp>
#include <cohort/core/progress.hpp>
#include <cohort/core/promise.hpp>
#include <cohort/rpc/erasure.hpp>
#include <cohort/rpc/references/rref.hpp>

namespace cohort::detail::rpc {
class References;
}  // namespace cohort::detail::rpc

namespace cohort::rpc {

/// One rank's end of remote calls within a group. Any thread that may call MPI may use it.
///
/// An agent runs one handler or continuation at a time, each on a stack of its own. One that waits
/// in a Cohort call lets the next run, and may go on on another thread: see docs/rpc.md.
class Agent {
 public:
  /// Collective.
  explicit Agent(const Group& group, const AgentOptions& options = {});
  Agent(const Agent&) = delete;
  Agent& operator=(const Agent&) = delete;

  /// Local. Without `shutdown`, all calls from and to this rank fail, as does the others' shutdown.
  ~Agent();

  /// Local, before or after `start`. The handler takes the function's parameters, and returns its
  /// result or a `Future` of it. It is destroyed by `shutdown`.
  template <class Result, class... Parameters, class Handler>
  void define(const Function<Result(Parameters...)>& function, Handler handler) {
    detail::calls::define(*engine_, function, std::move(handler));
  }

  /// Local. Begins to serve calls, those that arrived earlier included, and allows making them.
  void start();

  /// Runs `function` on the callee, and waits for its result. The arguments are sent from where
  /// they are, and must not change meanwhile. Throws `RemoteError` if the handler throws or is not
  /// defined, `MismatchError` if its signature differs, and `TimeoutError`.
  template <class Result, class... Parameters>
  Result call(const Worker& callee, const Function<Result(Parameters...)>& function,
              const detail::calls::Plain<Parameters>&... arguments) {
    return call(callee, CallOptions{}, function, arguments...);
  }

  template <class Result, class... Parameters>
  Result call(const Worker& callee, const CallOptions& options,
              const Function<Result(Parameters...)>& function,
              const detail::calls::Plain<Parameters>&... arguments) {
    return detail::calls::call<Result>(*engine_, detail::calls::spec_of(callee, function, options),
                                       arguments...);
  }

  /// The same, with the arguments as they are now; moving them in saves a copy. It waits only for
  /// back-pressure. Dropping the future neither waits nor cancels the call.
  template <class Result, class... Parameters>
  Future<Result> call_async(const Worker& callee, const Function<Result(Parameters...)>& function,
                            detail::calls::ByValue<Parameters>... arguments) {
    return call_async(callee, CallOptions{}, function, std::move(arguments)...);
  }

  template <class Result, class... Parameters>
  Future<Result> call_async(const Worker& callee, const CallOptions& options,
                            const Function<Result(Parameters...)>& function,
                            detail::calls::ByValue<Parameters>... arguments) {
    return detail::calls::call_async<Result>(
        *engine_, detail::calls::spec_of(callee, function, options), arguments...);
  }

  /// As `call_async`, but the result stays on the callee, who owns it. An error in the call is
  /// thrown wherever the reference is used.
  template <class Result, class... Parameters>
  RRef<Result> remote(const Worker& callee, const Function<Result(Parameters...)>& function,
                      detail::calls::ByValue<Parameters>... arguments) {
    return remote(callee, CallOptions{}, function, std::move(arguments)...);
  }

  template <class Result, class... Parameters>
  RRef<Result> remote(const Worker& callee, const CallOptions& options,
                      const Function<Result(Parameters...)>& function,
                      detail::calls::ByValue<Parameters>... arguments) {
    static_assert(!std::is_void_v<Result>, "cohort: remote needs a result. Use call_async");
    using namespace detail;
    Reference reference = reference_on(callee);
    calls::CallSpec spec = calls::spec_of(callee, function, options);
    spec.keep_as = {&reference, calls::encode_result<Reference>};
    await_creation(reference, calls::call_async<ValueInfo>(*engine_, spec, arguments...));
    return RRef<Result>(std::move(reference));
  }

  /// Local. A reference to `value`, which this rank owns. A tensor is shared with the caller, and
  /// its storage may move into the window, where views follow it and raw pointers do not.
  template <class Named = void, class Object = Named, class T = detail::CopyOf<Named, Object>>
  RRef<T> own(Object&& value) {
    return RRef<T>(
        own_erased(detail::keep_value<T>(detail::unsliced<T>(std::forward<Object>(value)))));
  }

  /// Collective. Serves calls until every rank is here and every call anywhere has finished.
  /// Throws `TimeoutError` if a rank shows no life or nothing moves any more, and `RemoteError` if
  /// a rank destroyed its agent or timed out instead. The agent has then ended too.
  void shutdown(const ShutdownOptions& options = {});

  const Group& group() const noexcept { return group_; }
  int rank() const noexcept { return group_.rank(); }
  int size() const noexcept { return group_.size(); }

  const std::string& name() const { return name_of(rank()); }
  const std::string& name_of(int rank) const;
  int rank_of(std::string_view name) const;

  /// Inside a handler, the rank that made the call.
  int caller() const;

  /// The mode in effect, which is `polled` where there can be no progress thread.
  Mode mode() const noexcept;

  AgentStatistics statistics() const;
  ReferenceStatistics reference_statistics() const;

 private:
  friend const std::shared_ptr<detail::rpc::Engine>& engine_of(const Agent& agent) noexcept {
    return agent.engine_;
  }
  friend detail::rpc::References& references_of(const Agent& agent) noexcept {
    return *agent.references_;
  }

  detail::Reference own_erased(detail::KeptValue value);
  detail::Reference reference_on(const Worker& callee);

  Group group_;
  std::shared_ptr<detail::rpc::Engine> engine_;
  std::shared_ptr<detail::rpc::References> references_;
};

}  // namespace cohort::rpc
