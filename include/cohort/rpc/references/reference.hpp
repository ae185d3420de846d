#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>

#include <cohort/comm/reduce_op.hpp>
#include <cohort/core/future.hpp>
#include <cohort/rpc/references/part.hpp>
#include <cohort/rpc/references/write_guard.hpp>
#include <cohort/serial/serial.hpp>
#include <cohort/tensor/serial.hpp>

// Where the templates of rref.hpp end: the compiled library sees a value through callbacks.

namespace cohort::rpc {

/// Specialise this as true for a type that cannot be encoded, such as a class that holds a file.
/// References to it travel as any others do, but have no `to_here`.
template <class T>
inline constexpr bool stays_with_owner = false;

}  // namespace cohort::rpc

namespace cohort::detail::rpc {
class UserReference;
}  // namespace cohort::detail::rpc

namespace cohort::detail {

/// A value on its owner.
struct KeptValue {
  std::shared_ptr<void> object;
  void (*encode)(ObjectWriter& out, const void* object) = nullptr;
  bool is_tensor = false;
  /// For another library's tensor: a Cohort storage over its memory, which holds the writer lock.
  std::shared_ptr<Storage> storage{};
  /// Whether `remote` computed the value outside any `AutogradContext`, from tensors that arrived
  /// without their autograd histories.
  bool has_lost_history = false;
};

template <class T>
KeptValue keep_value(T value) {
  KeptValue kept{std::make_shared<T>(std::move(value)), nullptr, std::is_same_v<T, Tensor>};
  if constexpr (requires { ViewAdapter<T>::storage(value); }) {
    kept.storage = ViewAdapter<T>::storage(*static_cast<const T*>(kept.object.get()));
  }
  if constexpr (!cohort::rpc::stays_with_owner<T>) {
    kept.encode = [](ObjectWriter& out, const void* object) {
      out.put(*static_cast<const T*>(object));
    };
  }
  return kept;
}

/// What other ranks need to know of a value once it exists.
struct ValueInfo {
  bool is_tensor = false;      ///< False for an undefined tensor too.
  bool requires_grad = false;  ///< When the reference was made. Reads report later changes.
  DType dtype = DType::float32;
  Shape shape{};
  std::uint64_t seqlock = 0;  ///< Offsets in the owner's window. 0 if the value is not there.
  std::uint64_t elements = 0;
  bool is_in_group_window = false;  ///< Whether other hosts can read it one-sided.
  bool has_lost_history = false;    ///< As in `KeptValue`.
};

/// What a writer does with its values.
struct Update {
  std::optional<ReduceOp> op{};  ///< Without one, the values replace the old ones.
  bool fetch = false;            ///< Whether to return the old ones.
};

/// An `RRef` of any type.
class Reference {
 public:
  Reference() = default;
  explicit Reference(std::shared_ptr<rpc::UserReference> user_reference) noexcept
      : user_reference_(std::move(user_reference)) {}

  bool valid() const noexcept { return user_reference_ != nullptr; }
  int owner() const;
  bool is_owner() const;
  bool is_one_sided() const;
  bool refers_to_same(const Reference& other) const noexcept;

  /// With the agent, this names the value in the whole job.
  std::uint64_t id() const;

  /// These wait until the value exists.
  const ValueInfo& info(const char* operation) const;
  const ValueInfo& tensor_info(const char* operation) const;
  void* local_object(const char* operation) const;

  /// `local_object` for the program's own computations. Inside an `AutogradContext` it throws if
  /// the value has lost its history.
  void* local_operand(const char* operation) const;

  Tensor read(const cohort::rpc::Part& part) const;
  Future<Tensor> read_async(cohort::rpc::Part part) const;

  /// Gives the old values if the update asks for them, and otherwise an undefined tensor.
  Tensor write(const char* operation, const cohort::rpc::Part& part, const ConstView& values,
               const Update& update) const;
  Future<Tensor> write_async(const char* operation, cohort::rpc::Part part, const ConstView& values,
                             const Update& update) const;

  /// Throws `StateError` if the reference is empty.
  const std::shared_ptr<rpc::UserReference>& user_reference(const char* operation) const;

 private:
  friend struct Codec<Reference>;

  std::shared_ptr<rpc::UserReference> user_reference_;
};

template <>
struct Codec<Reference> {
  static void describe(Description& type) { type.word("reference"); }
  static void encode(ObjectWriter& out, const Reference& reference);
  static void decode(ObjectReader& in, Reference& reference);
};

/// Takes the values' writer locks, each once. All threads use the same order, to avoid deadlock.
cohort::rpc::WriteLock lock_references(std::span<const Reference> references);

}  // namespace cohort::detail
