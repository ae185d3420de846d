// The code of docs/references.md. Run on 2 ranks.

#include <cstdio>

#include <cohort/autograd/ops.hpp>
#include <cohort/comm/comm.hpp>
#include <cohort/rpc/rpc.hpp>

using namespace cohort;

struct Solver {
  std::FILE* log = stdout;
};

template <>
inline constexpr bool cohort::rpc::stays_with_owner<Solver> = true;

constexpr rpc::Function<Tensor(int)> make_table{"make_table"};

int main(int argc, char** argv) {
  return run(argc, argv, [](const Group& world) {
    rpc::Agent agent(world);
    agent.define(make_table, [](int rows) { return Tensor::ones({rows, 4}); });
    agent.start();

    rpc::RRef<Tensor> table = agent.remote(1, make_table, 1000);  // Returns at once.
    Tensor some = table.to_here(rpc::rows({3, 17}));              // No code runs on rank 1.
    table.accumulate(rpc::rows({3, 17}), some);

    rpc::RRef<Tensor> mine = agent.own(Tensor::zeros({8}));
    std::vector<rpc::RRef<Tensor>> all = all_gather_object(world, mine);

    {
      const auto values = mine.write();  // Readers and other writers wait, on this rank too.
      values->fill(1);
    }

    barrier(world);
    const rpc::RRef<Solver> solver = agent.own(Solver{});
    if (world.rank() == 0) {
      std::fprintf(solver.local_value().log, "table: %g, rank 1's: %g\n",
                   sum(table.to_here()).item(), sum(all[1].to_here()).item());
    }
    agent.shutdown();
  });
}
