#include <cohort/comm/objects_erasure.hpp>

#include "c/byte_strings.hpp"
#include "c/groups.hpp"

namespace cohort::detail {

/// Writes what a `std::string` would, without first copying into one.
template <>
struct Codec<cohort_blob> {
  static void encode(ObjectWriter& out, const cohort_blob& blob) {
    const auto bytes = c::list_of(static_cast<const char*>(blob.data), blob.size, "a blob's data");
    out.write_number(bytes.size());
    if (!bytes.empty()) out.put_array(bytes.data(), bytes.size());
  }
};

namespace c {
namespace {

using Strings = std::vector<std::string>;

/// A caller's list. It is checked as it is encoded, which tells the other ranks of an error.
struct BlobList {
  const cohort_blob* blobs;
  std::int64_t count;
};

}  // namespace
}  // namespace c

template <>
struct Codec<c::BlobList> {
  static void encode(ObjectWriter& out, const c::BlobList& list) {
    const auto blobs = c::list_of(list.blobs, list.count, "list");
    out.write_number(blobs.size());
    for (const cohort_blob& blob : blobs) out.put(blob);
  }
};

namespace c {
namespace {

ObjectSource each_blob(const BlobList& list) {
  return {&list, static_cast<std::size_t>(std::max<std::int64_t>(list.count, 0)),
          [](ObjectWriter& out, const void* erased, std::size_t index) {
            out.put_object(required(static_cast<const BlobList*>(erased)->blobs, "list")[index]);
          }};
}

/// `Collect` is `collect_one` or `collect_list`, for the objects of type `T`.
template <class T, auto Collect>
cohort_status exchange(const char* function, const cohort_group* group, ObjectCollective collective,
                       const ObjectSource& source, int root, cohort_blobs** received) {
  return guarded_create(function, received, [&] {
    const Group& ranks = group_for(group, received, "received");
    make(received, Collect(ranks, {collective, object_type<T>(), source, root}));
  });
}

constexpr auto receive_one = exchange<std::string, collect_one<std::string>>;
constexpr auto receive_each = exchange<std::string, collect_list<std::string>>;
constexpr auto receive_list = exchange<Strings, collect_one<Strings>>;

}  // namespace
}  // namespace c
}  // namespace cohort::detail

using namespace cohort::detail;
using namespace cohort::detail::c;

cohort_status cohort_blobs_get(const cohort_blobs* blobs, const cohort_blob** list,
                               int64_t* count) {
  return guarded(__func__, [&] {
    *required(list, "list") = get(blobs).list.data();
    *required(count, "count") = std::ssize(get(blobs).list);
  });
}

cohort_status cohort_all_gather_object(const cohort_group* group, cohort_blob blob,
                                       cohort_blobs** received) {
  return receive_each(__func__, group, ObjectCollective::all_gather, one_object(blob), 0, received);
}

cohort_status cohort_gather_object(const cohort_group* group, cohort_blob blob, int root,
                                   cohort_blobs** received) {
  return receive_each(__func__, group, ObjectCollective::gather, one_object(blob), root, received);
}

cohort_status cohort_broadcast_object(const cohort_group* group, cohort_blob blob, int root,
                                      cohort_blobs** received) {
  return receive_one(__func__, group, ObjectCollective::broadcast, one_object(blob), root,
                     received);
}

cohort_status cohort_broadcast_object_list(const cohort_group* group, const cohort_blob* list,
                                           int64_t count, int root, cohort_blobs** received) {
  return receive_list(__func__, group, ObjectCollective::broadcast_list,
                      one_object(BlobList{list, count}), root, received);
}

cohort_status cohort_scatter_object_list(const cohort_group* group, const cohort_blob* list,
                                         int64_t count, int root, cohort_blobs** received) {
  return receive_one(__func__, group, ObjectCollective::scatter, each_blob({list, count}), root,
                     received);
}

cohort_status cohort_all_to_all_object_list(const cohort_group* group, const cohort_blob* list,
                                            int64_t count, cohort_blobs** received) {
  return receive_each(__func__, group, ObjectCollective::all_to_all, each_blob({list, count}), 0,
                      received);
}

cohort_status cohort_send_object(const cohort_group* group, cohort_blob blob, int destination,
                                 int tag) {
  return guarded(__func__, [&] {
    send_erased(get(group), object_type<std::string>(), one_object(blob), destination, tag);
  });
}

cohort_status cohort_recv_object(const cohort_group* group, int source, int tag, int* sender,
                                 cohort_blobs** received) {
  return guarded_create(__func__, received, [&] {
    required(received, "received");
    std::optional<std::string> bytes;
    const int rank =
        receive_erased(get(group), object_type<std::string>(), into(bytes), source, tag);
    make(received, std::move(*bytes));
    if (sender != nullptr) *sender = rank;
  });
}
