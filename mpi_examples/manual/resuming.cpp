// Run it again, on any number of ranks, and it goes on where it stopped.
// Usage: manual_resuming DIRECTORY EPOCHS

#include <cstdio>

#include <cohort/cohort.hpp>

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [&](const cohort::Group& world) {
    const int epochs = argc == 3 ? std::stoi(argv[2]) : 0;
    if (epochs < 1) throw cohort::ArgumentError("usage: manual_resuming DIRECTORY EPOCHS");
    const std::string directory = argv[1];

    const cohort::nn::Linear model(1, 1);
    const cohort::DistributedDataParallel ddp(world, model);
    cohort::ShardedOptimizer optimizer(ddp, cohort::optim::SgdOptions{.lr = 0.3, .momentum = 0.5});
    cohort::DistributedSampler sampler(world, 100, {.batch_size = 20});
    std::int64_t step = 0;
    std::vector<std::int64_t> seen;

    const auto train = [&](std::span<const std::int64_t> batch) {
      std::vector<float> values(batch.begin(), batch.end());
      const cohort::Tensor x = cohort::Tensor::from(values, {values.size(), 1}) / 100;
      optimizer.zero_grad();
      ddp.set_sample_count(std::ssize(batch));
      cohort::mse_loss(ddp(x), 3 * x + 1).backward();
      optimizer.step();
      seen.insert(seen.end(), batch.begin(), batch.end());
    };

    cohort::Checkpointer checkpoints(world, directory, {.keep_last = 3});
    checkpoints.add("model", ddp);
    checkpoints.add("optimizer", optimizer);
    checkpoints.add("sampler", sampler);
    checkpoints.add_array("step", step);
    checkpoints.add_object("seen", seen, cohort::StateScope::per_rank);
    const std::optional<cohort::CheckpointInfo> resumed = checkpoints.load_latest();

    // Rank r has what rank r saved. Deal out what the ranks that are gone had.
    if (resumed) {
      const cohort::CheckpointReader reader(resumed->path);
      for (int old = world.size() + world.rank(); old < resumed->ranks; old += world.size()) {
        const auto theirs = reader.object<std::vector<std::int64_t>>("seen", old);
        seen.insert(seen.end(), theirs.begin(), theirs.end());
      }
    }

    while (sampler.epoch() < epochs) {
      train(sampler.batch());
      sampler.advance();
      if (++step % 4 == 0) checkpoints.save("step-" + std::to_string(step));
    }

    std::size_t samples = seen.size();
    cohort::all_reduce(world, samples);
    if (world.rank() != 0) return;

    const cohort::nn::Linear copy(1, 1);
    const cohort::CheckpointReader latest(cohort::list_checkpoints(directory).back().path);
    copy.load_state_dict(latest.tensors("model"));

    std::printf("from %s to %s: y = %.2fx + %.2f, from %zu samples\n",
                resumed ? resumed->tag.c_str() : "the start", latest.info().tag.c_str(),
                copy.weight().item(), copy.bias().item(), samples);
  });
}
