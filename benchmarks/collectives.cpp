// Every other collective, beside the matching blocking MPI call. A size is that of one rank's
// block.

#include <memory>

#include "harness.hpp"

namespace cohort::bench {
namespace {

struct Buffers {
  explicit Buffers(std::size_t bytes)
      : count(static_cast<int>(bytes / sizeof(float))),
        one(count),
        all(one.size() * world().size()),
        other(all.size()) {}

  int count;
  std::vector<float> one;
  std::vector<float> all;
  std::vector<float> other;
};

using Call = void (*)(Buffers&);

/// Rank 0 sends to rank 1, which answers.
template <class Send, class Receive>
void ping_pong(Send send_to, Receive receive_from) {
  const int rank = world().rank();
  if (rank > 1 || world().size() < 2) return;
  if (rank == 0) send_to(1);
  receive_from(1 - rank);
  if (rank == 1) send_to(0);
}

/// `checks` is how many barriers' worth of checking the operation is entitled to.
void add(const std::string& name, Call ours, Call theirs,
         std::initializer_list<std::size_t> sizes = {8, 4 << 10, 64 << 10, 1 << 20, 16 << 20},
         int checks = 1) {
  for (const std::size_t bytes : sizes) {
    const auto workload = [=]() -> std::vector<Contender> {
      const auto buffers = std::make_shared<Buffers>(bytes);
      const auto checked = [=] {
        for (int i = 0; i < checks; ++i) MPI_Barrier(MPI_COMM_WORLD);
        theirs(*buffers);
      };
      return {{"cohort", [=] { ours(*buffers); }},
              {"mpi", [=] { theirs(*buffers); }},
              {"mpi_and_barrier", checked}};
    };
    add_comparison(name + "/" + size_name(bytes), workload, 40);
  }
}

[[maybe_unused]] const bool registered = [] {
  add(
      "barrier", [](Buffers&) { barrier(world()); }, [](Buffers&) { MPI_Barrier(MPI_COMM_WORLD); },
      {0});
  add(
      "broadcast", [](Buffers& b) { broadcast(world(), b.one, 0); },
      [](Buffers& b) { MPI_Bcast(b.one.data(), b.count, MPI_FLOAT, 0, MPI_COMM_WORLD); });
  add(
      "reduce", [](Buffers& b) { reduce(world(), b.one, 0); },
      [](Buffers& b) {
        MPI_Reduce(world().rank() == 0 ? MPI_IN_PLACE : b.one.data(), b.one.data(), b.count,
                   MPI_FLOAT, MPI_SUM, 0, MPI_COMM_WORLD);
      });
  add(
      "reduce_scatter", [](Buffers& b) { reduce_scatter(world(), b.all, b.one); },
      [](Buffers& b) {
        MPI_Reduce_scatter_block(b.all.data(), b.one.data(), b.count, MPI_FLOAT, MPI_SUM,
                                 MPI_COMM_WORLD);
      });
  add(
      "all_gather", [](Buffers& b) { all_gather(world(), b.one, b.all); },
      [](Buffers& b) {
        MPI_Allgather(b.one.data(), b.count, MPI_FLOAT, b.all.data(), b.count, MPI_FLOAT,
                      MPI_COMM_WORLD);
      });
  add(
      "gather", [](Buffers& b) { gather(world(), b.one, b.all, 0); },
      [](Buffers& b) {
        MPI_Gather(b.one.data(), b.count, MPI_FLOAT, b.all.data(), b.count, MPI_FLOAT, 0,
                   MPI_COMM_WORLD);
      });
  add(
      "scatter", [](Buffers& b) { scatter(world(), b.all, b.one, 0); },
      [](Buffers& b) {
        MPI_Scatter(b.all.data(), b.count, MPI_FLOAT, b.one.data(), b.count, MPI_FLOAT, 0,
                    MPI_COMM_WORLD);
      });
  add(
      "all_to_all", [](Buffers& b) { all_to_all(world(), b.all, b.other); },
      [](Buffers& b) {
        MPI_Alltoall(b.all.data(), b.count, MPI_FLOAT, b.other.data(), b.count, MPI_FLOAT,
                     MPI_COMM_WORLD);
      });
  add(
      "ping_pong",
      [](Buffers& b) {
        ping_pong([&](int peer) { send(world(), b.one, peer); },
                  [&](int peer) { recv(world(), b.one, peer); });
      },
      [](Buffers& b) {
        ping_pong(
            [&](int peer) { MPI_Send(b.one.data(), b.count, MPI_FLOAT, peer, 0, MPI_COMM_WORLD); },
            [&](int peer) {
              MPI_Recv(b.one.data(), b.count, MPI_FLOAT, peer, 0, MPI_COMM_WORLD,
                       MPI_STATUS_IGNORE);
            });
      },
      {8, 4 << 10, 64 << 10, 256 << 10, 1 << 20, 16 << 20}, 2);
  return true;
}();

}  // namespace
}  // namespace cohort::bench
