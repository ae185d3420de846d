#include <cohort/nn/embedding.hpp>

#include <algorithm>
#include <limits>
#include <vector>

#include <cohort/autograd/ops.hpp>

#include "autograd/engine.hpp"
#include "nn/embedding_kernels.hpp"
#include "nn/layer_kernels.hpp"
#include "tensor/elementwise.hpp"
#include "tensor/scatter.hpp"

namespace cohort::nn {
namespace {

using autograd::Backward;
using detail::fail;
using kernels::gather;
using kernels::RowMapping;

template <class Options>
Tensor make_table(std::string_view layer, std::int64_t rows, std::int64_t width,
                  const Options& options) {
  if (rows < 0 || width < 0) fail("{}: the sizes {} and {} cannot be negative", layer, rows, width);
  detail::require_real(options.dtype, layer);
  Tensor table = Tensor::randn({rows, width}, options.dtype);
  detail::autograd::leaf_state(layer, table).expects_sparse = options.sparse;
  return table;
}

/// The table may have been replaced since the layer was made.
void check_table(std::string_view layer, const Tensor& table, const Tensor& indices) {
  kernels::require_same_device(layer, table, indices);
  if (table.ndim() != 2)
    fail("{}: the weight is {}, but must be a matrix", layer, to_string(table.shape()));
}

/// Gives the table, input 0, the sum of the rows of `values` that `mapping` sends to each table
/// row.
template <class Options>
void give_rows(Backward& pass, std::int64_t table_rows, const Tensor& values,
               const RowMapping& mapping, const Options& options) {
  using detail::autograd::Pass;
  if (!pass.needs(0)) return;
  if (!options.sparse) {
    // Finding the distinct rows costs about as much as filling 1,024 elements for each entry.
    const std::int64_t width = values.size(1);
    const bool is_small = table_rows * width <= mapping.to.numel() * (2 * width + 1024);
    Tensor whole = is_small ? pass.destination(0) : Pass::offered_destination(pass);
    if (whole.defined()) {
      whole.fill(0);
      kernels::scatter_add(whole, values, mapping);
      return pass.give(0, std::move(whole));
    }
  }
  auto [rows, slots] = kernels::distinct_rows(mapping.to, table_rows);
  Tensor sums = Tensor::zeros({rows.numel(), values.size(1)}, values.dtype(), values.device());
  kernels::scatter_add(sums, values, {.to = slots, .from = mapping.from});
  Gradient touched{std::move(sums), std::move(rows)};
  if (options.sparse) return pass.give(0, std::move(touched));
  Pass::give_part(pass, detail::autograd::GradientSum::dense_with_rows(std::move(touched)));
}

struct Bags {
  Tensor rows;    ///< The table row of each entry.
  Tensor owners;  ///< The bag of each entry.
  Tensor sizes;   ///< [bags, 1].
};

Bags make_bags_on_gpu(const Tensor& rows, const Tensor& offsets) {
  const std::int64_t* starts = kernels::numbers_of(offsets);
  const std::int64_t count = offsets.numel();
  const Tensor owners = Tensor::arange(rows.numel(), DType::int64, rows.device());
  const Tensor sizes = Tensor::arange(count, DType::int64, rows.device());
  detail::gpu::map_anywhere<std::int64_t>(kernels::OwnerOfEntry{starts, count},
                                          owners.mutable_view());
  detail::gpu::map_anywhere<std::int64_t>(kernels::SizeOfBag{starts, count, rows.numel()},
                                          sizes.mutable_view());
  return {rows, owners, kernels::reshaped(sizes, {count, 1})};
}

Bags make_bags(const Tensor& rows, const Tensor& offsets) {
  if (rows.device() != Device::cpu) return make_bags_on_gpu(rows, offsets);
  const auto starts = offsets.to_vector<std::int64_t>();
  std::vector<std::int64_t> owners;
  std::vector<std::int64_t> sizes(starts.size());
  for (std::size_t bag = 0; bag < starts.size(); ++bag) {
    sizes[bag] = (bag + 1 < starts.size() ? starts[bag + 1] : rows.numel()) - starts[bag];
    owners.insert(owners.end(), static_cast<std::size_t>(sizes[bag]),
                  static_cast<std::int64_t>(bag));
  }
  return {rows, Tensor::from(owners), Tensor::from(sizes, {sizes.size(), 1})};
}

Tensor sum_bags(const Tensor& table, const Bags& bags, const EmbeddingBagOptions& options) {
  Tensor sums = Tensor::zeros({bags.sizes.size(0), table.size(1)}, table.dtype(), table.device());
  kernels::scatter_add(sums, table, {.to = bags.owners, .from = bags.rows, .grouped = true});
  return detail::autograd::record_builtin(
      "EmbeddingBag", std::move(sums), {table},
      [bags, options, table_rows = table.size(0)](Backward& pass) {
        give_rows(pass, table_rows, pass.gradient(), {.to = bags.rows, .from = bags.owners},
                  options);
      });
}

/// In each column, the gradient goes to the first entry of the bag that attains the maximum.
template <class T>
Tensor max_bags(const Tensor& table, const Bags& bags, const EmbeddingBagOptions& options) {
  using Index = std::int64_t;
  Tensor maxima = Tensor::empty({bags.sizes.size(0), table.size(1)}, table.dtype(), table.device());
  detail::gpu::map_anywhere<T, const Index>(kernels::StartMaximum{}, maxima.mutable_view(),
                                            bags.sizes.view());
  kernels::scatter<T>(kernels::Maximum{}, maxima, table,
                      {.to = bags.owners, .from = bags.rows, .grouped = true});
  if (!detail::autograd::records(table)) return maxima;

  const Index count = bags.rows.numel();
  const Tensor entries =
      kernels::reshaped(Tensor::arange(count, DType::int64, table.device()), {count, 1});
  const Tensor candidates = Tensor::empty({count, table.size(1)}, DType::int64, table.device());
  detail::gpu::map_anywhere<Index, const T, const T, const Index>(
      kernels::ArgMaxCandidate{}, candidates.mutable_view(), gather(table, bags.rows).view(),
      gather(maxima, bags.owners).view(), entries.view());
  const Tensor winners =
      Tensor::full(maxima.shape(), kernels::no_entry, DType::int64, table.device());
  kernels::scatter<Index>(kernels::KeepFirst{}, winners, candidates,
                          {.to = bags.owners, .grouped = true});

  return detail::autograd::record_builtin(
      "EmbeddingBag", std::move(maxima), {table}, [=, table_rows = table.size(0)](Backward& pass) {
        const Tensor shares = gather(pass.gradient(), bags.owners);
        detail::gpu::map_anywhere<T, const Index, const Index>(
            kernels::KeepIfWinner{}, shares.mutable_view(), gather(winners, bags.owners).view(),
            entries.view());
        give_rows(pass, table_rows, shares, {.to = bags.rows}, options);
      });
}

void check_offsets(const Tensor& offsets, std::int64_t entries) {
  if (offsets.device() != Device::cpu && offsets.numel() > 0) {
    return kernels::check_on_gpu(
        "EmbeddingBag",
        "offset {0} at position {1} is out of order: offsets must start at 0 and not decrease",
        offsets.view(), kernels::IndexRule::offsets, entries + 1);
  }
  const auto starts = offsets.to_vector<std::int64_t>();
  if (const std::int64_t skipped = starts.empty() ? entries : starts[0]; skipped > 0) {
    fail("EmbeddingBag: the first {} indices are in no bag; the offsets must start at 0", skipped);
  }
  if (const auto drop = std::is_sorted_until(starts.begin(), starts.end()); drop != starts.end()) {
    fail("EmbeddingBag: offset {} follows {}, but offsets must not decrease", drop[0], drop[-1]);
  }
}

Tensor combine_bags(const Tensor& table, const Tensor& indices, const Tensor& starts,
                    const EmbeddingBagOptions& options) {
  check_table("EmbeddingBag", table, indices);
  const Bags bags =
      make_bags(kernels::checked_indices("EmbeddingBag", "index", indices, table.size(0)), starts);
  if (options.mode == BagMode::max) {
    return detail::dispatch_real(table.dtype(), "EmbeddingBag",
                                 [&]<class T>(T) { return max_bags<T>(table, bags, options); });
  }
  Tensor sums = sum_bags(table, bags, options);
  if (options.mode == BagMode::sum) return sums;
  return sums / clamp(cast(bags.sizes, table.dtype()), 1, std::numeric_limits<double>::infinity());
}

}  // namespace

Embedding::Embedding(std::int64_t rows, std::int64_t width, const EmbeddingOptions& options)
    : options_(options) {
  register_parameter("weight", make_table("Embedding", rows, width, options));
}

Tensor Embedding::operator()(const Tensor& indices) const {
  const Tensor table = weight();
  check_table("Embedding", table, indices);
  const Tensor rows = kernels::checked_indices("Embedding", "index", indices, table.size(0));
  const Tensor vectors = detail::autograd::record_builtin(
      "Embedding", gather(table, rows), {table},
      [rows, options = options_, table_rows = table.size(0)](Backward& pass) {
        give_rows(pass, table_rows, pass.gradient(), {.to = rows}, options);
      });
  Shape shape = indices.shape();
  shape.push_back(table.size(1));
  return reshape(vectors, shape);
}

EmbeddingBag::EmbeddingBag(std::int64_t rows, std::int64_t width,
                           const EmbeddingBagOptions& options)
    : options_(options) {
  register_parameter("weight", make_table("EmbeddingBag", rows, width, options));
}

Tensor EmbeddingBag::operator()(const Tensor& indices) const {
  if (indices.ndim() != 2) {
    fail("EmbeddingBag: the indices are {}, but without offsets they must be [bags, size]",
         to_string(indices.shape()));
  }
  const Tensor starts = Tensor::arange(indices.size(0), DType::int64, indices.device());
  detail::gpu::map_anywhere<std::int64_t>(kernels::Affine{indices.size(1), 0},
                                          starts.mutable_view());
  return combine_bags(weight(), indices, starts, options_);
}

Tensor EmbeddingBag::operator()(const Tensor& indices, const Tensor& offsets) const {
  if (indices.ndim() != 1 || offsets.ndim() != 1) {
    fail("EmbeddingBag: indices {} and offsets {} must each have one dimension",
         to_string(indices.shape()), to_string(offsets.shape()));
  }
  kernels::require_same_device("EmbeddingBag", indices, offsets);
  const Tensor starts =
      kernels::checked_indices("EmbeddingBag", "offset", offsets, indices.numel() + 1);
  check_offsets(starts, indices.numel());
  return combine_bags(weight(), indices, starts, options_);
}

}  // namespace cohort::nn
