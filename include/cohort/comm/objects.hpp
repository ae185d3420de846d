#pragma once

// Collectives and messages that carry C++ objects. docs/objects.md lists the types.
//
// Objects may differ in size between ranks, but not in type. A blocking call reads its argument
// until it returns. An asynchronous call keeps a copy of its argument, so nothing need outlive it:
// move a large one in. The call takes a reference, so that it can see whether the copy would be
// sliced.

#include <concepts>
#include <vector>

#include <cohort/comm/objects_erasure.hpp>
#include <cohort/comm/point_to_point.hpp>
#include <cohort/tensor/serial.hpp>

namespace cohort {

/// Collective. Returns every rank's object, in rank order.
template <class T>
std::vector<T> all_gather_object(const Group& group, const T& object) {
  using namespace detail;
  return collect_list<T>(group,
                         {ObjectCollective::all_gather, object_type<T>(), one_object(object)});
}

template <class Named = void, class Object = Named, class T = detail::CopyOf<Named, Object>>
Future<std::vector<T>> all_gather_object_async(const Group& group, Object&& object) {
  using namespace detail;
  return collect_list_async<T>(group, {ObjectCollective::all_gather, object_type<T>(),
                                       owned(one_object<T>, std::forward<Object>(object))});
}

/// Collective. Returns every rank's object, in rank order, on the root, and nothing elsewhere.
template <class T>
std::vector<T> gather_object(const Group& group, const T& object, int root) {
  using namespace detail;
  return collect_list<T>(group,
                         {ObjectCollective::gather, object_type<T>(), one_object(object), root});
}

template <class Named = void, class Object = Named, class T = detail::CopyOf<Named, Object>>
Future<std::vector<T>> gather_object_async(const Group& group, Object&& object, int root) {
  using namespace detail;
  return collect_list_async<T>(group, {ObjectCollective::gather, object_type<T>(),
                                       owned(one_object<T>, std::forward<Object>(object)), root});
}

/// Collective. Replaces `object` with the root's. An error leaves it as it was.
template <class T>
void broadcast_object(const Group& group, T& object, int root) {
  detail::replace_with_roots(group, detail::ObjectCollective::broadcast, object, root);
}

/// Collective. Gives the root's `object` on every rank. The other ranks' are ignored.
template <class Named = void, class Object = Named, class T = detail::CopyOf<Named, Object>>
Future<T> broadcast_object_async(const Group& group, Object&& object, int root) {
  using namespace detail;
  return collect_one_async<T>(group, {ObjectCollective::broadcast, object_type<T>(),
                                      owned(one_object<T>, std::forward<Object>(object)), root});
}

/// Collective. Replaces `objects` with the root's list, whatever its length was.
template <class T>
void broadcast_object_list(const Group& group, std::vector<T>& objects, int root) {
  detail::replace_with_roots(group, detail::ObjectCollective::broadcast_list, objects, root);
}

/// Collective. Gives the root's list on every rank. The other ranks' are ignored.
template <class T>
Future<std::vector<T>> broadcast_object_list_async(const Group& group, std::vector<T> objects,
                                                   int root) {
  using namespace detail;
  using List = std::vector<T>;
  return collect_one_async<List>(group, {ObjectCollective::broadcast_list, object_type<List>(),
                                         owned(one_object<List>, std::move(objects)), root});
}

/// Collective. Returns the root's `objects[r]` on rank r. The root passes one object for each rank,
/// and the other ranks' lists are ignored.
template <class T>
T scatter_object_list(const Group& group, const std::vector<T>& objects, int root) {
  using namespace detail;
  return collect_one<T>(group,
                        {ObjectCollective::scatter, object_type<T>(), each_object(objects), root});
}

template <class T>
Future<T> scatter_object_list_async(const Group& group, std::vector<T> objects, int root) {
  using namespace detail;
  return collect_one_async<T>(group, {ObjectCollective::scatter, object_type<T>(),
                                      owned(each_object<T>, std::move(objects)), root});
}

/// Collective. Sends `objects[r]` to rank r, and returns what each rank sent here, in rank order.
template <class T>
std::vector<T> all_to_all_object_list(const Group& group, const std::vector<T>& objects) {
  using namespace detail;
  return collect_list<T>(group,
                         {ObjectCollective::all_to_all, object_type<T>(), each_object(objects)});
}

template <class T>
Future<std::vector<T>> all_to_all_object_list_async(const Group& group, std::vector<T> objects) {
  using namespace detail;
  return collect_list_async<T>(group, {ObjectCollective::all_to_all, object_type<T>(),
                                       owned(each_object<T>, std::move(objects))});
}

/// Collective. Returns `combine(combine(object0, object1), object2)` and so on through the ranks.
/// Every rank receives all the objects and does the whole fold, so `combine` need be neither
/// commutative nor associative, but must give the same result on each. It is passed rvalues.
template <class T, std::invocable<T, T> Combine>
T all_reduce_object(const Group& group, const T& object, Combine combine) {
  using namespace detail;
  const ObjectCall call{ObjectCollective::all_reduce, object_type<T>(), one_object(object)};
  return fold_in_order(collect_list<T>(group, call), combine);
}

/// `combine` runs on the thread that finishes the operation, as a function given to `then` does.
template <class Named = void, class Object = Named, class T = detail::CopyOf<Named, Object>,
          std::invocable<T, T> Combine>
Future<T> all_reduce_object_async(const Group& group, Object&& object, Combine combine) {
  using namespace detail;
  ObjectCall call{ObjectCollective::all_reduce, object_type<T>(),
                  owned(one_object<T>, std::forward<Object>(object))};
  return collect_list_async<T>(group, std::move(call))
      .then([combine = std::move(combine)](std::vector<T>& list) mutable {
        return fold_in_order(std::move(list), combine);
      });
}

/// Sends an object to the `recv_object` with the same `tag`. Order and blocking are as for `send`.
template <class T>
void send_object(const Group& group, const T& object, int destination, int tag = 0) {
  using namespace detail;
  send_erased(group, object_type<T>(), one_object(object), destination, tag);
}

template <class Named = void, class Object = Named, class T = detail::CopyOf<Named, Object>>
Future<void> send_object_async(const Group& group, Object&& object, int destination, int tag = 0) {
  using namespace detail;
  return send_erased_async(group, object_type<T>(),
                           owned(one_object<T>, std::forward<Object>(object)), destination, tag);
}

/// Waits for an object of type `T` from `source`, which may be `any_source`, and returns it.
template <class T>
T recv_object(const Group& group, int source, int tag = 0) {
  using namespace detail;
  std::optional<T> slot;
  receive_erased(group, object_type<T>(), into(slot), source, tag);
  return std::move(*slot);
}

template <class T>
Future<T> recv_object_async(const Group& group, int source, int tag = 0) {
  using namespace detail;
  const auto slot = std::make_shared<std::optional<T>>();
  return receive_erased_async(group, object_type<T>(), into(slot), source, tag).then([slot](int) {
    return std::move(**slot);
  });
}

/// An object, and the rank that sent it.
template <class T>
struct Received {
  T object;
  int source;
};

/// Waits for an object of type `T` from any rank, and tells which sent it.
template <class T>
Received<T> recv_object_from_any(const Group& group, int tag = 0) {
  using namespace detail;
  std::optional<T> slot;
  const int source = receive_erased(group, object_type<T>(), into(slot), any_source, tag);
  return {std::move(*slot), source};
}

template <class T>
Future<Received<T>> recv_object_from_any_async(const Group& group, int tag = 0) {
  using namespace detail;
  const auto slot = std::make_shared<std::optional<T>>();
  return receive_erased_async(group, object_type<T>(), into(slot), any_source, tag)
      .then([slot](int source) {
        return Received<T>{std::move(**slot), source};
      });
}

}  // namespace cohort
