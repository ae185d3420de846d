#include "tensor/scatter.hpp"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "gpu/copy.hpp"
#include "gpu/gpu.hpp"
#include "tensor/elementwise.hpp"
#include "tensor/reducers.hpp"

namespace cohort::kernels {
namespace {

namespace gpu = detail::gpu;
using detail::fail;

std::int64_t* writable_numbers(const Tensor& rows) {
  return static_cast<std::int64_t*>(rows.mutable_view().data());
}

Keyed keyed(const SortedRows& sorted) {
  return {reinterpret_cast<std::uint64_t*>(writable_numbers(sorted.rows)),
          writable_numbers(sorted.entries)};
}

DistinctRows distinct_on_gpu(const Tensor& rows, std::int64_t bound) {
  const std::int64_t count = rows.numel();
  const Stream stream = cuda::current_stream();
  const SortedRows sorted = sort_on_gpu(contiguous(rows));
  Tensor counts = sorted.rows;
  for (std::int64_t reach = 1; reach == 1 || reach < count; reach *= CountDistinct::radix) {
    const Tensor sums = empty_like(rows);
    gpu::for_each(stream, count, CountDistinct{numbers_of(counts), writable_numbers(sums), reach});
    counts = sums;
  }
  const std::int64_t capacity = std::min(count, bound);
  DistinctRows result{Tensor::full({capacity}, no_row, DType::int64, Device::cuda),
                      empty_like(rows)};
  gpu::for_each(stream, count,
                ListDistinct{keyed(sorted), numbers_of(counts), writable_numbers(result.rows),
                             writable_numbers(result.slots), capacity});
  return result;
}

}  // namespace

SortedRows sort_on_gpu(const Tensor& rows) {
  const std::int64_t count = rows.numel();
  const Stream stream = cuda::current_stream();
  SortedRows sorted{empty_like(rows), empty_like(rows)};
  gpu::for_each(
      stream, count,
      SortRuns{reinterpret_cast<const std::uint64_t*>(numbers_of(rows)), keyed(sorted), count});
  if (count <= SortRuns::length) return sorted;
  SortedRows merged{empty_like(rows), empty_like(rows)};
  for (std::int64_t length = SortRuns::length; length < count; length *= 2) {
    gpu::for_each(stream, count, MergeRuns{keyed(sorted), keyed(merged), count, length});
    std::swap(sorted, merged);
  }
  return sorted;
}

void scatter_add(const Tensor& target, const Tensor& source, const RowMapping& mapping) {
  detail::dispatch_real(target.dtype(), "scatter_add",
                        [&]<class T>(T) { scatter<T>(Add{}, target, source, mapping); });
}

Tensor gather(const Tensor& source, const Tensor& rows) {
  Shape shape = source.shape();
  shape[0] = rows.numel();
  Tensor result = Tensor::empty(shape, source.dtype(), source.device());
  const auto copy_rows = [&]<class T>(T) { scatter<T>(Replace{}, result, source, {.from = rows}); };
  if (source.dtype() == DType::int64) {
    copy_rows(std::int64_t{});
  } else {
    detail::dispatch_real(source.dtype(), "gather", copy_rows);
  }
  return result;
}

Tensor checked_indices(std::string_view operation, std::string_view noun, const Tensor& indices,
                       std::int64_t bound) {
  if (!is_integer(indices.dtype())) {
    fail("{}: each {} must be an integer, but they are {}; convert with cast()", operation, noun,
         to_string(indices.layout()));
  }
  Tensor flat = Tensor::empty({indices.numel()}, DType::int64, indices.device());
  detail::gpu::copy(reshaped(flat, indices.shape()).mutable_view(), indices.view());
  if (flat.device() != Device::cpu) {
    gpu::throw_any_fault();  // From an earlier step, for a loop that never reads a value.
    check_on_gpu(
        operation,
        fmt::format(
            "{} {{0}} at position {{1}} is out of range: it must be at least 0 and less than {{2}}",
            noun),
        flat.view(), IndexRule::any, bound);
    detail::gpu::map_anywhere<std::int64_t>(ZeroIfOutOfRange{bound}, flat.mutable_view());
    return flat;
  }
  const std::span numbers(numbers_of(flat), static_cast<std::size_t>(flat.numel()));
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] < 0 || numbers[i] >= bound) {
      fail("{}: {} {} at position {} is out of range: it must be at least 0 and less than {}",
           operation, noun, numbers[i], i, bound);
    }
  }
  return flat;
}

void check_on_gpu(std::string_view operation, const std::string& message, const ConstView& numbers,
                  IndexRule rule, std::int64_t bound) {
  if (numbers.numel() == 0) return;
  const auto* values = static_cast<const std::int64_t*>(numbers.data());
  const Block position = gpu::allocate(sizeof(std::int64_t), numbers.stream());
  DeviceReduction<FirstInvalidIndex, std::int64_t, std::int64_t>::run(
      numbers.stream(), {values, bound, rule, gpu::fault_reporter(operation, message)},
      reinterpret_cast<std::int64_t*>(position.data.get()), values, {1, numbers.numel(), 1});
}

void check_rows_on_gpu(std::string_view operation, const ConstView& rows, std::int64_t bound) {
  check_on_gpu(operation,
               "a sparse gradient lists row {0} at position {1}, but rows must ascend, from 0 to "
               "less than {2}",
               rows, IndexRule::sparse_rows, bound);
}

DistinctRows distinct_rows(const Tensor& rows, std::int64_t bound) {
  if (rows.device() != Device::cpu) return distinct_on_gpu(rows, bound);
  std::vector<std::int64_t> slots = rows.to_vector<std::int64_t>();
  std::vector<std::int64_t> distinct = slots;
  std::sort(distinct.begin(), distinct.end());
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  for (std::int64_t& slot : slots) {
    slot = std::lower_bound(distinct.begin(), distinct.end(), slot) - distinct.begin();
  }
  return {Tensor::from(distinct), Tensor::from(slots)};
}

}  // namespace cohort::kernels
