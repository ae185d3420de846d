#pragma once

#include <memory>
#include <type_traits>

#include <cohort/serial/dispatch.hpp>

namespace cohort::detail {

template <class T>
struct Pointee {
  static_assert(!std::is_array_v<T>,
                "cohort: a pointer to an array does not know its length. Use a vector");
  static_assert(!std::is_abstract_v<T>,
                "cohort: a pointer to an abstract class cannot be decoded. Use a std::variant of "
                "the derived classes");
  using Type = std::remove_const_t<T>;

  static std::unique_ptr<Type> make() { return allocate_blank<Type>(); }
};

template <class T>
struct Codec<std::unique_ptr<T>> {
  static void describe(Description& type) {
    type.word("unique_ptr");
    type.parts<typename Pointee<T>::Type>();
  }
  static void encode(ObjectWriter& out, const std::unique_ptr<T>& pointer) {
    out.put(pointer != nullptr);
    if (!pointer) return;
    require_whole(*pointer);
    out.put(*pointer);
  }
  static void decode(ObjectReader& in, std::unique_ptr<T>& pointer) {
    pointer.reset();
    if (!in.take<bool>()) return;
    auto target = Pointee<T>::make();
    in.get(*target);
    pointer = std::move(target);
  }
};

/// Pointers to one target share it again once decoded. Only a weak pointer may lead back to a
/// target that is still being decoded, so no bytes can make a cycle that would never be freed.
template <class Pointer, class T, bool Owning>
struct SharedCodec {
  using Target = typename Pointee<T>::Type;

  static void describe(Description& type) {
    type.word(Owning ? "shared_ptr" : "weak_ptr");
    type.parts<Target>();
    // A target with no owner in the object goes when decoding ends, and any hole in it too.
    if (!Owning) type.needs_contents();
  }

  static void encode(ObjectWriter& out, const Pointer& pointer) {
    const auto arrays = out.behind_handle(Owning && pointer.use_count() == 1);
    std::shared_ptr<const Target> target;
    if constexpr (Owning) {
      target = pointer;
    } else {
      target = pointer.lock();
    }
    if (!out.open_shared(target, typeid(Target), Owning)) return;
    require_whole(*target);
    out.put(*target);
    out.close_shared(target.get(), typeid(Target));
  }

  static void decode(ObjectReader& in, Pointer& pointer) {
    std::shared_ptr<void> known;
    if (!in.find_shared(known, typeid(Target), Owning)) {
      pointer = std::static_pointer_cast<Target>(known);
      return;
    }
    const std::shared_ptr<Target> target = Pointee<T>::make();
    const std::size_t index = in.open_shared(target, typeid(Target));
    in.get(*target);
    in.close_shared(index);
    pointer = target;
  }
};

template <class T>
struct Codec<std::shared_ptr<T>> : SharedCodec<std::shared_ptr<T>, T, true> {};

template <class T>
struct Codec<std::weak_ptr<T>> : SharedCodec<std::weak_ptr<T>, T, false> {};

}  // namespace cohort::detail
