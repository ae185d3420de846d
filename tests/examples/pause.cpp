// Lets a test signal train_fashion_mnist at a known step. After each step that PAUSE_AT lists, the
// last rank says so, and waits for a signal. The linker sends the example's calls of
// `DistributedSampler::advance` here.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include <fmt/core.h>

#include <cohort/comm/stop_request.hpp>
#include <cohort/data_parallel/distributed_sampler.hpp>

using cohort::DistributedSampler;

void real_advance(DistributedSampler&) asm("__real__ZN6cohort18DistributedSampler7advanceEv");
void advance_and_pause(DistributedSampler&) asm("__wrap__ZN6cohort18DistributedSampler7advanceEv");

void advance_and_pause(DistributedSampler& sampler) {
  real_advance(sampler);
  const std::int64_t step = sampler.epoch() * sampler.batch_count() + sampler.position();
  const char* const steps = std::getenv("PAUSE_AT");
  if (steps == nullptr) return;
  if (fmt::format(" {} ", steps).find(fmt::format(" {} ", step)) == std::string::npos) return;
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (rank != size - 1) return;

  const cohort::StopRequest signalled({.signals = {SIGUSR1, SIGTERM}});
  fmt::print("paused at step {} in process {}\n", step, getpid());
  std::fflush(stdout);
  while (!signalled.is_raised()) usleep(2000);
}
