#include "gpu/copy.hpp"

#include <cstring>
#include <limits>

#include "support/gpu_test.hpp"
#include "support/tensor_checks.hpp"
#include "tensor/shape.hpp"

namespace cohort::test {
namespace {

namespace gpu = detail::gpu;
constexpr Device on_gpu = Device::cuda;

std::vector<std::uint8_t> bytes_in(const Tensor& tensor) {
  std::vector<std::uint8_t> bytes(tensor.layout().nbytes());
  detail::gpu::pack(bytes.data(), tensor.view());
  return bytes;
}

TEST(Copy, EveryCastGivesTheBitsOfTheCpu) {
  using Complex = std::complex<double>;
  const double infinity = std::numeric_limits<double>::infinity();
  const Tensor seeds = Tensor::from<Complex>({0,
                                              {1, -2},
                                              {-1.5, 0.25},
                                              0.1,
                                              127.9,
                                              -129,
                                              255,
                                              7e4,
                                              1e-7,
                                              0x1p31,
                                              -3e9,
                                              1e19,
                                              -1e30,
                                              infinity});
  // Rounding this through a double would give another float.
  const Tensor integers =
      Tensor::from<std::int64_t>({-1, (std::int64_t{1} << 60) + (1LL << 36) + 1});
  for (const Tensor& values : {seeds, integers}) {
    for (int from = 0; from < detail::dtype_count; ++from) {
      const Tensor source = kernels::converted(values, static_cast<DType>(from));
      const Tensor there = source.to(on_gpu);
      for (int to = 0; to < detail::dtype_count; ++to) {
        const auto dtype = static_cast<DType>(to);
        EXPECT_EQ(bytes_in(kernels::converted(there, dtype)),
                  bytes_in(kernels::converted(source, dtype)))
            << to_string(source.dtype()) << " to " << to_string(dtype);
      }
    }
  }
}

TEST(Copy, FillsAndStridesWorkForEveryDtype) {
  for (int code = 0; code < detail::dtype_count; ++code) {
    const auto on = [dtype = static_cast<DType>(code)](Device device) {
      const Tensor grid = Tensor::full({9, 70}, 3, dtype, device);
      const Tensor reversed = kernels::alias(Tensor::arange(35, dtype, device), {35}, {-1}, 34);
      kernels::sliced(grid, 1, 1, 35, 2).copy_from(reversed);
      kernels::sliced(grid, 0, 2, 3, 3).fill(0);
      return bytes_in(kernels::transposed(grid, 0, 1));
    };
    EXPECT_EQ(on(on_gpu), on(Device::cpu)) << to_string(static_cast<DType>(code));
  }
}

TEST(Copy, CrossesDevicesWithBroadcastsCastsAndStrides) {
  const Tensor there = Tensor::zeros({3, 2}, DType::float32, on_gpu);
  const Tensor columns = kernels::transposed(there, 0, 1);
  columns.copy_from(kernels::sliced(Tensor::arange(6), 0, 1, 3, 2));
  EXPECT_EQ(values_of(there), (Values{1, 1, 3, 3, 5, 5}));
  const Tensor here = Tensor::empty({2, 2, 3}, DType::int16);
  here.copy_from(columns);
  EXPECT_EQ(values_of(here), (Values{1, 3, 5, 1, 3, 5, 1, 3, 5, 1, 3, 5}));
  EXPECT_EQ(there.clone().device(), on_gpu);
  EXPECT_EQ(values_of(Tensor::empty({0, 3}).to(on_gpu)), Values{});
}

TEST(Copy, AnUploadDoesNotWaitAndItsSourceIsFreeAtOnce) {
  std::vector<Tensor> uploads;
  const Tensor source = Tensor::empty({5});
  const std::int64_t waits = host_synchronizations();
  for (int i = 0; i < 20; ++i) {
    source.fill(i);
    uploads.push_back(source.to(on_gpu));
  }
  EXPECT_EQ(host_synchronizations(), waits);
  for (int i = 0; i < 20; ++i) EXPECT_EQ(values_of(uploads[i]), Values(5, i));
}

TEST(Copy, LargeTransfersGoInChunks) {
  const Tensor numbers = Tensor::arange(2'200'001);
  const Tensor back = numbers.to(on_gpu).to(Device::cpu);
  EXPECT_EQ(std::memcmp(back.view().data(), numbers.view().data(), numbers.layout().nbytes()), 0);
}

TEST(Copy, StorageMovesBetweenDevicesAndHandlesFollow) {
  const Tensor tensor = Tensor::arange(4);
  const Tensor tail = kernels::sliced(tensor, 0, 2, 2);
  for (const Device device : {on_gpu, on_gpu, Device::cpu}) {
    tensor.storage()->relocate(default_allocator(device).allocate(64).slice(16, 48));
    EXPECT_EQ(tail.device(), device);
    EXPECT_EQ(values_of(tail), (Values{2, 3}));
  }
}

TEST(CopyAll, PacksManyArraysOfAnyAlignmentInFewLaunches) {
  const Tensor bucket = Tensor::zeros({100'000}, DType::uint8, on_gpu);
  std::vector<Tensor> parts;
  std::vector<gpu::ArrayCopy> transfers;
  Values expected;
  for (int i = 0; i < 300; ++i) {
    const int size = i == 7 ? 5001 : i * 4 % 37 * (i % 3 == 0 ? 16 : 1);
    parts.push_back(Tensor::full({size}, i % 256, DType::uint8, on_gpu));
    transfers.push_back(
        {kernels::sliced(bucket, 0, std::ssize(expected), size).mutable_view(), parts[i].view()});
    expected.insert(expected.end(), size, i % 256);
  }
  expected.resize(bucket.numel());
  const std::int64_t launches = kernel_launches();
  gpu::copy_all(cuda::current_stream(), transfers);
  EXPECT_LE(kernel_launches() - launches, 5);
  EXPECT_EQ(values_of(bucket), expected);
}

TEST(CopyAll, ScalesBlendsAndCasts) {
  const Tensor source = Tensor::from({1.F, 2.F, 3.F, 4.F}, {2, 2}).to(on_gpu);
  const Tensor halves = Tensor::empty({4}, DType::float16, on_gpu);
  const Tensor wide = Tensor::empty({2, 2}, DType::float64, on_gpu);
  const std::vector<gpu::ArrayCopy> transfers{
      {halves.mutable_view(), source.view()},
      {wide.mutable_view(), kernels::transposed(source, 0, 1).view()}};
  gpu::copy_all({}, transfers, {.scale = 0.5});
  EXPECT_EQ(values_of(halves), (Values{0.5, 1, 1.5, 2}));

  const Tensor factor = Tensor::from(3.0).to(on_gpu);
  gpu::copy_all(
      {}, transfers,
      {.scale = 2, .kept = 4, .device_scale = static_cast<const double*>(factor.view().data())});
  EXPECT_EQ(values_of(wide), (Values{8, 24, 16, 32}));

  const Tensor integers = Tensor::arange(4, DType::int32, on_gpu);
  const std::vector<gpu::ArrayCopy> unfit{{integers.mutable_view(), source.view()}};
  EXPECT_REFUSED(ArgumentError, gpu::copy_all({}, unfit, {.scale = 2}), "cannot scale");
  gpu::copy_all({}, unfit);
  EXPECT_EQ(values_of(integers), (Values{1, 2, 3, 4}));
}

}  // namespace
}  // namespace cohort::test
