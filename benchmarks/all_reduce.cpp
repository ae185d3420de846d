// All-reduce and coalesced broadcast, beside MPI and their floors.

#include <memory>

#include "harness.hpp"
#include "probe.hpp"

namespace cohort::bench {
namespace {

bool on_one_host() { return world().local_size() == world().size(); }

std::vector<Contender> all_reduce_of(std::size_t bytes, bool shared) {
  const std::size_t count = bytes / sizeof(float);
  const auto data = std::make_shared<std::vector<float>>(count);
  std::vector<Contender> contenders{{"cohort", [data] { all_reduce(world(), *data); }},
                                    {"mpi", [data] {
                                       MPI_Allreduce(MPI_IN_PLACE, data->data(),
                                                     static_cast<int>(data->size()), MPI_FLOAT,
                                                     MPI_SUM, MPI_COMM_WORLD);
                                     }}};
  if (shared) {
    contenders[0].call = [tensor = allocate_shared(world(), {count})] {
      all_reduce(world(), tensor);
    };
  }
  if (!on_one_host()) {
    contenders.push_back({"mpi_and_barrier", [bare = contenders[1].call] {
                            MPI_Barrier(MPI_COMM_WORLD);
                            bare();
                          }});
  } else {
    const auto probe = std::make_shared<Probe>(shared ? count : 0);
    contenders.push_back(
        {"floor", [=] { shared ? probe->sum_in_place() : probe->sum_staged(*data); }});
  }
  return contenders;
}

std::vector<Contender> coalesced_broadcast() {
  constexpr int count = 1000;
  constexpr int each = 256;
  struct Data {
    std::vector<std::vector<float>> arrays{count, std::vector<float>(each)};
    std::vector<float> flat = std::vector<float>(std::size_t{count} * each);
    std::vector<View> views;
  };
  const auto data = std::make_shared<Data>();
  for (std::vector<float>& array : data->arrays) data->views.push_back(as_view(array));
  return {{"cohort", [data] { broadcast_coalesced(world(), data->views, 0); }},
          {"mpi",
           [data] {
             for (std::vector<float>& array : data->arrays)
               MPI_Bcast(array.data(), each, MPI_FLOAT, 0, MPI_COMM_WORLD);
           }},
          {"floor",
           [data] { MPI_Bcast(data->flat.data(), count * each, MPI_FLOAT, 0, MPI_COMM_WORLD); }}};
}

[[maybe_unused]] const bool registered = [] {
  for (const std::size_t bytes : {8, 64 << 10, 1 << 20, 25 << 20}) {
    add_comparison("all_reduce/" + size_name(bytes), [=] { return all_reduce_of(bytes, false); });
  }
  for (const std::size_t bytes : {1 << 20, 25 << 20}) {
    add_comparison("all_reduce_shared/" + size_name(bytes),
                   [=] { return all_reduce_of(bytes, true); });
  }
  add_comparison("broadcast_coalesced/1000x1KiB", coalesced_broadcast);
  return true;
}();

}  // namespace
}  // namespace cohort::bench
