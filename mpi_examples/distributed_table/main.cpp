// A table whose rows are spread over all ranks. Each rank takes batches of samples from a shared
// counter and adds them to the rows where they belong. No rank defines a handler or waits its turn.

#include <cstdint>
#include <iostream>
#include <vector>

#include <cohort/comm/comm.hpp>
#include <cohort/rpc/agent.hpp>

using cohort::DType;
using cohort::Tensor;
namespace rpc = cohort::rpc;

constexpr std::int64_t row_count = 1000;  // Each holds a count of samples, and their sum.
constexpr std::int64_t batch_count = 200;
constexpr std::int64_t batch_size = 500;

/// Row r is row r / P of the shard that rank r % P owns.
class Table {
 public:
  /// Collective.
  Table(const cohort::Group& group, rpc::Agent& agent) : ranks_(group.size()) {
    const Tensor shard = Tensor::zeros({(row_count + ranks_ - 1) / ranks_, 2}, DType::int64);
    shards_ = cohort::all_gather_object(group, agent.own(shard));
  }

  /// One atomic update for each shard, all under way together.
  void add(const std::vector<std::int64_t>& samples) const {
    std::vector<std::vector<std::int64_t>> rows(ranks_);
    std::vector<std::vector<std::int64_t>> values(ranks_);
    for (const std::int64_t sample : samples) {
      const std::int64_t row = sample % row_count;
      rows[row % ranks_].push_back(row / ranks_);
      values[row % ranks_].insert(values[row % ranks_].end(), {1, sample});
    }
    std::vector<cohort::Future<void>> updates;
    for (int rank = 0; rank < ranks_; ++rank) {
      const cohort::View pairs(values[rank].data(), {rows[rank].size(), 2});
      updates.push_back(shards_[rank].accumulate_async(rpc::rows(rows[rank]), pairs));
    }
    cohort::wait_all(updates);
  }

  std::vector<std::int64_t> row(std::int64_t index) const {
    return shards_[index % ranks_].to_here(rpc::rows({index / ranks_})).to_vector<std::int64_t>();
  }

 private:
  int ranks_;
  std::vector<rpc::RRef<Tensor>> shards_;
};

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](cohort::Group world) {
    rpc::Agent agent(world);
    agent.start();
    const Table table(world, agent);

    rpc::RRef<Tensor> counter;
    if (world.rank() == 0) counter = agent.own(Tensor::zeros({}, DType::int64));
    cohort::broadcast_object(world, counter, /*root=*/0);

    const auto next_batch = [&] { return counter.fetch_and_add(1).item<std::int64_t>(); };
    for (std::int64_t batch = next_batch(); batch < batch_count; batch = next_batch()) {
      std::vector<std::int64_t> samples(batch_size);
      for (std::int64_t i = 0; i < batch_size; ++i) samples[i] = batch * batch_size + i;
      table.add(samples);
    }
    cohort::barrier(world);

    if (world.rank() == 0) {
      for (const std::int64_t index : {0, 1, 998}) {
        const std::vector<std::int64_t> row = table.row(index);
        std::cout << "row " << index << ": " << row[0] << " samples, sum " << row[1] << '\n';
      }
    }
    agent.shutdown();
  });
}
