#include "tensor/scatter.hpp"

#include <algorithm>
#include <span>
#include <vector>

#include "core/copy.hpp"
#include "tensor/elementwise.hpp"

namespace cohort::kernels {
namespace {

using detail::fail;

struct Replace {
  template <class T>
  COHORT_HOST_DEVICE T operator()(const T& /*old*/, T value) const {
    return value;
  }
};

std::span<const std::int64_t> numbers_in(const Tensor& rows) {
  return {static_cast<const std::int64_t*>(rows.view().data()),
          static_cast<std::size_t>(rows.numel())};
}

}  // namespace

void scatter_add(const Tensor& target, const Tensor& source, const Routes& routes) {
  detail::dispatch_real(target.dtype(), "scatter_add",
                        [&]<class T>(T) { scatter<T>(Add{}, target, source, routes); });
}

Tensor gather(const Tensor& source, const Tensor& rows) {
  Shape shape = source.shape();
  shape[0] = rows.numel();
  Tensor result = Tensor::empty(shape, source.dtype());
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
  Tensor flat = Tensor::empty({indices.numel()}, DType::int64);
  detail::copy(reshaped(flat, indices.shape()).mutable_view(), indices.view());
  const std::span numbers = numbers_in(flat);
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] < 0 || numbers[i] >= bound) {
      fail("{}: {} {} at position {} is out of range: it must be at least 0 and less than {}",
           operation, noun, numbers[i], i, bound);
    }
  }
  return flat;
}

DistinctRows distinct_rows(const Tensor& rows) {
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
