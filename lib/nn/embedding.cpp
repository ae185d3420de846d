#include <cohort/nn/embedding.hpp>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include <cohort/autograd/ops.hpp>

#include "autograd/graph.hpp"
#include "tensor/elementwise.hpp"
#include "tensor/scatter.hpp"

namespace cohort::nn {
namespace {

using autograd::Backward;
using detail::fail;
using kernels::gather;
using kernels::Routes;

template <class Options>
Tensor make_table(std::string_view layer, std::int64_t rows, std::int64_t width,
                  const Options& options) {
  if (rows < 0 || width < 0) fail("{}: the sizes {} and {} cannot be negative", layer, rows, width);
  detail::require_real(options.dtype, layer);
  Tensor table = Tensor::randn({rows, width}, options.dtype);
  autograd::leaf_state(layer, table).expects_sparse = options.sparse;
  return table;
}

/// The table may have been replaced since the layer was made.
void check_table(std::string_view layer, const Tensor& table) {
  if (table.ndim() != 2)
    fail("{}: the weight is {}, but must be a matrix", layer, to_string(table.shape()));
}

/// Gives the table, input 0, the sum of the rows of `values` that `routes` lead to each of its own.
template <class Options>
void give_rows(Backward& pass, const Tensor& values, const Routes& routes, const Options& options) {
  if (options.sparse) {
    auto [rows, slots] = kernels::distinct_rows(routes.to);
    Tensor sums = Tensor::zeros({rows.numel(), values.size(1)}, values.dtype());
    kernels::scatter_add(sums, values, {.to = slots, .from = routes.from});
    pass.give(0, Gradient{std::move(sums), std::move(rows)});
  } else {
    Tensor sums = pass.destination(0);
    sums.fill(0);
    kernels::scatter_add(sums, values, routes);
    pass.give(0, std::move(sums));
  }
}

struct Bags {
  Tensor rows;    ///< The table row of each entry.
  Tensor owners;  ///< The bag of each entry.
  Tensor sizes;   ///< [bags, 1].
};

Bags make_bags(const Tensor& rows, const std::vector<std::int64_t>& starts) {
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
  Tensor sums = Tensor::zeros({bags.sizes.size(0), table.size(1)}, table.dtype());
  kernels::scatter_add(sums, table, {.to = bags.owners, .from = bags.rows});
  return autograd::record(
      "EmbeddingBag", std::move(sums), {table}, [bags, options](Backward& pass) {
        give_rows(pass, pass.gradient(), {.to = bags.rows, .from = bags.owners}, options);
      });
}

constexpr std::int64_t no_entry = -1;

struct StartMaximum {
  template <class T>
  COHORT_HOST_DEVICE void operator()(T& maximum, std::int64_t size) const {
    maximum = size > 0 ? -std::numeric_limits<T>::infinity() : T{0};
  }
};

struct Nominate {
  template <class T>
  COHORT_HOST_DEVICE void operator()(std::int64_t& nominee, T value, T maximum,
                                     std::int64_t entry) const {
    nominee = value == maximum || std::isnan(value) ? entry : no_entry;
  }
};

struct KeepFirst {
  COHORT_HOST_DEVICE std::int64_t operator()(std::int64_t winner, std::int64_t nominee) const {
    return winner == no_entry ? nominee : winner;
  }
};

struct KeepIfWinner {
  template <class T>
  COHORT_HOST_DEVICE void operator()(T& gradient, std::int64_t winner, std::int64_t entry) const {
    gradient = winner == entry ? gradient : T{0};
  }
};

/// In each column, the gradient goes to the first entry of the bag that attains the maximum.
template <class T>
Tensor max_bags(const Tensor& table, const Bags& bags, const EmbeddingBagOptions& options) {
  using Index = std::int64_t;
  Tensor maxima = Tensor::empty({bags.sizes.size(0), table.size(1)}, table.dtype());
  detail::map<T, const Index>(StartMaximum{}, maxima.mutable_view(), bags.sizes.view());
  kernels::scatter<T>(kernels::Maximum{}, maxima, table, {.to = bags.owners, .from = bags.rows});
  if (!autograd::records(table)) return maxima;

  const Index count = bags.rows.numel();
  const Tensor entries = kernels::reshaped(Tensor::arange(count), {count, 1});
  const Tensor nominees = Tensor::empty({count, table.size(1)}, DType::int64);
  detail::map<Index, const T, const T, const Index>(
      Nominate{}, nominees.mutable_view(), gather(table, bags.rows).view(),
      gather(maxima, bags.owners).view(), entries.view());
  const Tensor winners = Tensor::full(maxima.shape(), no_entry, DType::int64);
  kernels::scatter<Index>(KeepFirst{}, winners, nominees, {.to = bags.owners});

  return autograd::record("EmbeddingBag", std::move(maxima), {table}, [=](Backward& pass) {
    const Tensor shares = gather(pass.gradient(), bags.owners);
    detail::map<T, const Index, const Index>(KeepIfWinner{}, shares.mutable_view(),
                                             gather(winners, bags.owners).view(), entries.view());
    give_rows(pass, shares, {.to = bags.rows}, options);
  });
}

Tensor combine_bags(const Tensor& table, const Tensor& indices,
                    const std::vector<std::int64_t>& starts, const EmbeddingBagOptions& options) {
  check_table("EmbeddingBag", table);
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
  check_table("Embedding", table);
  const Tensor rows = kernels::checked_indices("Embedding", "index", indices, table.size(0));
  const Tensor vectors = autograd::record("Embedding", gather(table, rows), {table},
                                          [rows, options = options_](Backward& pass) {
                                            give_rows(pass, pass.gradient(), {.to = rows}, options);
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
  std::vector<std::int64_t> starts = Tensor::arange(indices.size(0)).to_vector<std::int64_t>();
  for (std::int64_t& start : starts) start *= indices.size(1);
  return combine_bags(weight(), indices, starts, options_);
}

Tensor EmbeddingBag::operator()(const Tensor& indices, const Tensor& offsets) const {
  if (indices.ndim() != 1 || offsets.ndim() != 1) {
    fail("EmbeddingBag: indices {} and offsets {} must each have one dimension",
         to_string(indices.shape()), to_string(offsets.shape()));
  }
  const auto starts =
      kernels::checked_indices("EmbeddingBag", "offset", offsets, indices.numel() + 1)
          .to_vector<std::int64_t>();
  if (const std::int64_t skipped = starts.empty() ? indices.numel() : starts[0]; skipped > 0) {
    fail("EmbeddingBag: the first {} indices are in no bag; the offsets must start at 0", skipped);
  }
  if (const auto drop = std::is_sorted_until(starts.begin(), starts.end()); drop != starts.end()) {
    fail("EmbeddingBag: offset {} follows {}, but offsets must not decrease", drop[0], drop[-1]);
  }
  return combine_bags(weight(), indices, starts, options_);
}

}  // namespace cohort::nn
