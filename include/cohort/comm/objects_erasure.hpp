#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <cohort/comm/group.hpp>
#include <cohort/core/future.hpp>
#include <cohort/serial/serial.hpp>

// Where the templates of objects.hpp end: the compiled library sees objects through callbacks.

namespace cohort::detail {

/// The objects that a rank sends.
struct ObjectSource {
  const void* objects = nullptr;
  std::size_t count = 0;
  void (*encode)(ObjectWriter& out, const void* objects, std::size_t index) = nullptr;
  std::shared_ptr<const void> owner{};  ///< Set for an asynchronous call.
};

/// Where the objects that a rank receives are made. `decode` is null if it wants none.
struct ObjectSink {
  void* objects = nullptr;
  void (*decode)(ObjectReader& in, void* objects, std::size_t index, std::size_t count) = nullptr;
  std::shared_ptr<void> owner{};  ///< Set for an asynchronous call.
};

template <class T>
ObjectSource one_object(const T& object) {
  return {std::addressof(object), 1, [](ObjectWriter& out, const void* erased, std::size_t) {
            out.put_object(*static_cast<const T*>(erased));
          }};
}

template <class T>
ObjectSource each_object(const std::vector<T>& list) {
  return {&list, list.size(), [](ObjectWriter& out, const void* erased, std::size_t index) {
            out.put_object<T>((*static_cast<const std::vector<T>*>(erased))[index]);
          }};
}

/// Copies or moves `value` to where it outlives the call. If that would slice it, encoding fails
/// instead, so that the other ranks hear of it.
template <class T, std::convertible_to<T> Value>
ObjectSource owned(ObjectSource (*source_of)(const T&), Value&& value) {
  if constexpr (MaySlice<Value, T>) {
    if (typeid(value) != typeid(T)) {
      return {&typeid(value), 1, [](ObjectWriter&, const void* actual, std::size_t) {
                refuse_slicing(typeid(T), *static_cast<const std::type_info*>(actual));
              }};
    }
  }
  auto owner = std::make_shared<const T>(std::forward<Value>(value));
  ObjectSource source = source_of(*owner);
  source.owner = std::move(owner);
  return source;
}

template <class T>
ObjectSink into(std::optional<T>& slot) {
  return {&slot, [](ObjectReader& in, void* erased, std::size_t, std::size_t) {
            in.get_object(emplace_blank(*static_cast<std::optional<T>*>(erased)));
          }};
}

template <class T>
ObjectSink into(std::vector<T>& list) {
  return {&list, [](ObjectReader& in, void* erased, std::size_t index, std::size_t count) {
            auto& slots = *static_cast<std::vector<T>*>(erased);
            if constexpr (std::is_same_v<T, bool>) {
              bool flag = false;
              in.get_object(flag);
              slots.resize(count);
              slots[index] = flag;
            } else {
              slots.reserve(count);
              while (slots.size() < count) append_blank(slots);
              in.get_object(slots[index]);
            }
          }};
}

template <class T>
const TypeInfo& object_type() {
  static_assert(!std::is_array_v<T>,
                "cohort: a C array or string literal cannot be returned. Pass a std::array or a "
                "std::string");
  return type_info_of<T>();
}

enum class ObjectCollective : std::uint8_t {
  all_gather,
  all_reduce,
  gather,
  broadcast,
  broadcast_list,
  scatter,
  all_to_all,
};

struct ObjectCall {
  ObjectCollective collective;
  const TypeInfo& type;
  ObjectSource source;
  int root = 0;
};

void exchange_objects(const Group& group, const ObjectCall& call, const ObjectSink& sink);
Future<void> exchange_objects_async(const Group& group, ObjectCall call, ObjectSink sink);

void send_erased(const Group& group, const TypeInfo& type, const ObjectSource& object,
                 int destination, int tag);
Future<void> send_erased_async(const Group& group, const TypeInfo& type, ObjectSource object,
                               int destination, int tag);

/// These give the sender's rank.
int receive_erased(const Group& group, const TypeInfo& type, const ObjectSink& sink, int source,
                   int tag);
Future<int> receive_erased_async(const Group& group, const TypeInfo& type, ObjectSink sink,
                                 int source, int tag);

template <class Slots>
ObjectSink into(const std::shared_ptr<Slots>& slots) {
  ObjectSink sink = into(*slots);
  sink.owner = slots;
  return sink;
}

template <class T>
std::vector<T> collect_list(const Group& group, const ObjectCall& call) {
  std::vector<T> list;
  exchange_objects(group, call, into(list));
  return list;
}

template <class T>
Future<std::vector<T>> collect_list_async(const Group& group, ObjectCall call) {
  const auto list = std::make_shared<std::vector<T>>();
  return exchange_objects_async(group, std::move(call), into(list)).then([list] {
    return std::move(*list);
  });
}

template <class T>
T collect_one(const Group& group, const ObjectCall& call) {
  std::optional<T> slot;
  exchange_objects(group, call, into(slot));
  return std::move(*slot);
}

template <class T>
Future<T> collect_one_async(const Group& group, ObjectCall call) {
  const auto slot = std::make_shared<std::optional<T>>();
  return exchange_objects_async(group, std::move(call), into(slot)).then([slot] {
    return std::move(**slot);
  });
}

/// Decodes into a temporary, so that a failure leaves `object` as it was.
template <class T>
void replace_with_roots(const Group& group, ObjectCollective collective, T& object, int root) {
  const ObjectCall call{collective, object_type<T>(), one_object(object), root};
  if (group.rank() == root) return exchange_objects(group, call, {});
  object = collect_one<T>(group, call);
}

template <class T, class Combine>
T fold_in_order(std::vector<T> list, Combine& combine) {
  T result = std::move(list.front());
  for (std::size_t rank = 1; rank < list.size(); ++rank) {
    T next = std::move(list[rank]);
    T combined = combine(std::move(result), std::move(next));
    result = std::move(combined);
  }
  return result;
}

}  // namespace cohort::detail
