#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <ranges>
#include <type_traits>
#include <vector>

#include <cohort/rpc/erasure.hpp>
#include <cohort/rpc/references/reference.hpp>

// docs/references.md explains the model.

namespace cohort::rpc {
template <class T>
class RRef;
}

namespace cohort::detail {

template <class T>
const Reference& reference_of(const cohort::rpc::RRef<T>& rref) noexcept {
  return rref.reference_;
}

/// Has the owner encode the value into `result`, and then finishes `state`.
void start_fetch(const Reference& reference, std::shared_ptr<FutureState> state,
                 const calls::Sink& result);

/// As `start_fetch`, but blocks until `state` is finished, and throws its error.
void fetch_and_wait(const Reference& reference, const std::shared_ptr<FutureState>& state,
                    const calls::Sink& result);

/// Gives a new reference the outcome of the call that makes its value.
void await_creation(const Reference& reference, const Future<ValueInfo>& info);

}  // namespace cohort::detail

namespace cohort::rpc {

/// A counted reference to a value that one rank owns. `Agent::remote` and `Agent::own` make one.
///
/// It can be copied, and sent in arguments, results and object collectives, even before the value
/// exists. The value is freed soon after the last reference on any rank goes, or at shutdown.
/// Whatever needs the value waits for it, and throws if it could not be made. After shutdown such
/// members throw `StateError`. Threads may share a reference.
template <class T>
class RRef {
  static constexpr bool is_tensor = std::is_same_v<T, Tensor>;

 public:
  /// Other ranks know where a tensor's elements are, so its handle cannot be replaced.
  using Local = std::conditional_t<is_tensor, const T, T>;

  /// An empty reference, which throws `StateError` when used.
  RRef() = default;
  explicit RRef(detail::Reference reference) noexcept : reference_(std::move(reference)) {}

  bool valid() const noexcept { return reference_.valid(); }

  /// A rank in the agent's group.
  int owner() const { return reference_.owner(); }
  bool is_owner() const { return reference_.is_owner(); }

  /// Whether this rank reads the value with no code running on its owner. On the owner, whether the
  /// value is in the window.
  bool is_one_sided() const { return reference_.is_one_sided(); }

  /// Blocks until the value exists.
  void wait() const { reference_.info("wait"); }

  /// On the owner: the value itself, for as long as a reference to it lives. It takes no lock, so
  /// use `write` while other ranks may read or write it.
  Local& local_value() const {
    return *static_cast<Local*>(reference_.local_operand("local_value"));
  }

  /// On the owner: the value under its writer lock. Blocks until it has that.
  WriteGuard<Local> write() const {
    WriteLock lock = detail::lock_references({&reference_, 1});
    return {std::move(lock), *static_cast<Local*>(reference_.local_object("write"))};
  }

  /// A copy of one version of the value, on the owner too. GPU tensors arrive on this rank's GPU.
  T to_here() const {
    static_assert(!stays_with_owner<T>, "cohort: a value of this type stays with its owner");
    if constexpr (is_tensor) {
      return reference_.read({});
    } else {
      const auto state = std::make_shared<detail::ValueState<T>>();
      detail::fetch_and_wait(reference_, state, detail::calls::sink_into(state->value));
      return std::move(*state->value);
    }
  }

  Future<T> to_here_async() const {
    static_assert(!stays_with_owner<T>, "cohort: a value of this type stays with its owner");
    if constexpr (is_tensor) {
      return reference_.read_async({});
    } else {
      const auto state = std::make_shared<detail::ValueState<T>>();
      detail::start_fetch(reference_, state, detail::calls::sink_into(state->value));
      return Future<T>(state);
    }
  }

  // The rest is for tensors. `values` are converted and broadcast as by `Tensor::copy_from`, and
  // may change as soon as a call returns. Each operation is atomic as a whole; a blocking one has
  // taken effect when it returns, and asynchronous ones take effect in any order.

  Shape shape() const requires is_tensor { return reference_.tensor_info("shape").shape; }
  DType dtype() const requires is_tensor { return reference_.tensor_info("dtype").dtype; }

  /// A copy of some elements: see `slice`, `rows` and `element`.
  Tensor to_here(const Part& part) const requires is_tensor { return reference_.read(part); }

  Future<Tensor> to_here_async(Part part) const requires is_tensor {
    return reference_.read_async(std::move(part));
  }

  /// Overwrites the elements. Of a row that is listed twice, the later values stay.
  template <Viewable Array>
  void put(const Part& part, const Array& values) const requires is_tensor {
    reference_.write("put", part, as_view(values), {});
  }

  template <Viewable Array>
  Future<void> put_async(Part part, const Array& values) const requires is_tensor {
    return without_value(reference_.write_async("put", std::move(part), as_view(values), {}));
  }

  /// Combines `values` into the elements. A row that is listed twice gets both.
  template <Viewable Array>
  void accumulate(const Part& part, const Array& values,
                  ReduceOp op = ReduceOp::sum) const requires is_tensor {
    reference_.write("accumulate", part, as_view(values), {op});
  }

  template <Viewable Array>
  Future<void> accumulate_async(Part part, const Array& values,
                                ReduceOp op = ReduceOp::sum) const requires is_tensor {
    return without_value(
        reference_.write_async("accumulate", std::move(part), as_view(values), {op}));
  }

  /// Adds `values` to the elements, and returns what they were before.
  template <Viewable Array>
  Tensor fetch_and_add(const Part& part, const Array& values) const requires is_tensor {
    return reference_.write("fetch_and_add", part, as_view(values), {ReduceOp::sum, true});
  }

  template <Viewable Array>
  Future<Tensor> fetch_and_add_async(Part part, const Array& values) const requires is_tensor {
    return reference_.write_async("fetch_and_add", std::move(part), as_view(values),
                                  {ReduceOp::sum, true});
  }

  // The same for the whole tensor.

  template <Viewable Array>
  void put(const Array& values) const requires is_tensor {
    put(Part(), values);
  }

  template <Viewable Array>
  Future<void> put_async(const Array& values) const requires is_tensor {
    return put_async(Part(), values);
  }

  template <Viewable Array>
  void accumulate(const Array& values, ReduceOp op = ReduceOp::sum) const requires is_tensor {
    accumulate(Part(), values, op);
  }

  template <Viewable Array>
  Future<void> accumulate_async(const Array& values,
                                ReduceOp op = ReduceOp::sum) const requires is_tensor {
    return accumulate_async(Part(), values, op);
  }

  template <Viewable Array>
  Tensor fetch_and_add(const Array& values) const requires is_tensor {
    return fetch_and_add(Part(), values);
  }

  template <Viewable Array>
  Future<Tensor> fetch_and_add_async(const Array& values) const requires is_tensor {
    return fetch_and_add_async(Part(), values);
  }

  /// Whether both refer to one value, or both are empty.
  friend bool operator==(const RRef& a, const RRef& b) noexcept {
    return a.reference_.refers_to_same(b.reference_);
  }

 private:
  friend struct detail::Codec<RRef>;
  friend const detail::Reference& detail::reference_of<T>(const RRef& rref) noexcept;

  static Future<void> without_value(const Future<Tensor>& future) {
    return future.then([](const Tensor& /*undefined*/) {});
  }

  detail::Reference reference_;
};

/// On their owner: takes the writer locks of a range of references at once, with no risk of
/// deadlock against another such call. References may repeat, and tensors may share memory.
template <std::ranges::input_range Range>
WriteLock write_all(const Range& references) {
  std::vector<detail::Reference> erased;
  if constexpr (requires { references.size(); }) erased.reserve(references.size());
  for (const auto& reference : references) erased.push_back(detail::reference_of(reference));
  return detail::lock_references(erased);
}

template <class... Values>
WriteLock write_all(const RRef<Values>&... references) {
  return detail::lock_references(
      std::vector<detail::Reference>{detail::reference_of(references)...});
}

}  // namespace cohort::rpc

template <class T>
struct cohort::detail::Codec<cohort::rpc::RRef<T>> {
  static void describe(Description& type) {
    type.word("rref");
    if constexpr (cohort::rpc::stays_with_owner<T>) {
      type.named<T>();
    } else {
      type.parts<T>();
    }
  }
  static void encode(detail::ObjectWriter& out, const cohort::rpc::RRef<T>& rref) {
    out.put(rref.reference_);
  }
  static void decode(detail::ObjectReader& in, cohort::rpc::RRef<T>& rref) {
    in.get(rref.reference_);
  }
};

template <class T>
struct std::hash<cohort::rpc::RRef<T>> {
  std::size_t operator()(const cohort::rpc::RRef<T>& rref) const {
    return rref.valid() ? cohort::detail::reference_of(rref).id() : 0;
  }
};
