// An embedding table on a server, rank 0, feeds dense layers that all other ranks train under
// DistributedDataParallel. One backward pass serves both, and the result is the same, up to
// rounding, for any number of trainers.

#include <iostream>
#include <stdexcept>
#include <vector>

#include <cohort/autograd/autograd.hpp>
#include <cohort/comm/comm.hpp>
#include <cohort/data_parallel/distributed_data_parallel.hpp>
#include <cohort/data_parallel/distributed_sampler.hpp>
#include <cohort/model_parallel/model_parallel.hpp>
#include <cohort/nn/nn.hpp>
#include <cohort/optim/sgd.hpp>

namespace {

using cohort::Tensor;
namespace nn = cohort::nn;
namespace optim = cohort::optim;

constexpr int server = 0;
constexpr std::int64_t word_count = 240;
constexpr std::int64_t class_count = 4;
constexpr std::int64_t width = 16;
constexpr std::int64_t sample_count = 960;
constexpr int epoch_count = 8;

struct Batch {
  Tensor words;
  Tensor labels;
};

/// A sample is a bag of two words of one class, and a word's class is its remainder by 4.
Batch make_batch(std::span<const std::int64_t> samples) {
  std::vector<std::int64_t> words;
  std::vector<std::int64_t> labels;
  for (const std::int64_t sample : samples) {
    words.insert(words.end(),
                 {sample % word_count, (sample + sample / 5 * class_count) % word_count});
    labels.push_back(sample % class_count);
  }
  return {Tensor::from(words, {samples.size(), 2}), Tensor::from(labels)};
}

void train(cohort::rpc::Agent& agent, const cohort::Group& trainers,
           const cohort::RemoteModule<>& table) {
  const nn::Sequential dense(nn::Linear(width, width), nn::Tanh(), nn::Linear(width, class_count));
  const cohort::DistributedDataParallel ddp(trainers, dense);
  optim::Sgd dense_optimizer(dense.parameters(), {.lr = 0.2});
  cohort::DistributedOptimizer table_optimizer(agent, table.parameters(), optim::SgdOptions{});

  constexpr std::int64_t batch_size = 48;
  cohort::DistributedSampler sampler(trainers, sample_count, {.batch_size = batch_size});
  for (int epoch = 0; epoch < epoch_count; ++epoch) {
    sampler.set_epoch(epoch);
    double loss_sum = 0;
    for (std::int64_t index = 0; index < sampler.batch_count(); ++index) {
      const Batch batch = make_batch(sampler.batch(index));
      const std::int64_t count = batch.labels.numel();
      // The reducer takes the mean of the trainers' gradients, but their steps on the table add up.
      ddp.set_sample_count(count);
      table_optimizer.set_lr(10.0 * count / batch_size);

      const cohort::AutogradContext context(agent);
      const Tensor loss = cross_entropy(ddp(table(batch.words)), batch.labels);
      dense_optimizer.zero_grad();
      context.backward(loss);
      table_optimizer.step(context);
      dense_optimizer.step();  // Collective, so the next look-ups see every trainer's step.
      if (count > 0) loss_sum += loss.item() * count;
    }
    cohort::all_reduce(trainers, loss_sum);
    if (trainers.rank() == 0) std::cout << "loss: " << loss_sum / sample_count << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](const cohort::Group& world) {
    if (world.size() < 2) throw std::invalid_argument("run a server and at least one trainer");
    const bool is_server = world.rank() == server;
    const cohort::Group peers = world.split(is_server ? 0 : 1, world.rank());

    cohort::rpc::Agent agent(world);
    cohort::enable_model_parallel(agent);
    agent.start();

    cohort::RemoteModule<> table;
    if (is_server) table = {agent, nn::EmbeddingBag(word_count, width, {.sparse = true})};
    cohort::broadcast_object(world, table, server);
    if (!is_server) train(agent, peers, table);
    agent.shutdown();
  });
}
