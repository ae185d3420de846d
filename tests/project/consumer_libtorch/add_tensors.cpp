// Adds up the ranks' LibTorch tensors.

#include <cstdio>

#include <ATen/ops/full.h>

#include <cohort/comm/all_reduce.hpp>
#include <cohort/comm/run.hpp>
#include <cohort/libtorch/tensor.hpp>

int main(int argc, char** argv) {
  return cohort::run(argc, argv, [](const cohort::Group& world) {
    const at::Tensor values = at::full({2, 2}, world.rank() + 1.0);
    cohort::all_reduce(world, values);
    if (world.rank() == 0) std::printf("total %g\n", values.mm(values).sum().item<double>());
  });
}
