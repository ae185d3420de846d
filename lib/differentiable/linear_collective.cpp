#include "differentiable/linear_collective.hpp"

#include <array>
#include <atomic>
#include <functional>
#include <numeric>

#include <cohort/comm/all_reduce.hpp>
#include <cohort/comm/all_to_all.hpp>
#include <cohort/comm/broadcast.hpp>
#include <cohort/comm/gather.hpp>
#include <cohort/comm/reduce.hpp>

#include "comm/internal.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::differentiable {
namespace {

using Kind = LinearCollective::Kind;

/// In the order of `Kind`.
constexpr std::array<comm::Name, 5> public_names{"autograd::all_reduce", "autograd::all_gather",
                                                 "autograd::reduce_scatter", "autograd::all_to_all",
                                                 "autograd::broadcast"};
constexpr std::array adjoint_kinds{Kind::all_reduce, Kind::reduce_scatter, Kind::all_gather,
                                   Kind::all_to_all, Kind::reduce,         Kind::broadcast};

comm::Name name_of(Kind kind) { return public_names.at(static_cast<std::size_t>(kind)); }

/// Reduced by maximum, so a minimum travels negated.
struct CallFacts {
  std::int64_t serial;
  std::int64_t needs_gradient;
  std::int64_t rows;
  std::int64_t minus_rows;
  std::int64_t reach;
  std::int64_t samples;  ///< -1 for no count.
  std::int64_t minus_samples;
};

Task share_facts(comm::Channel& channel, comm::Name name, std::uint64_t terms, CallFacts& facts,
                 const std::function<void()>& validate,
                 const std::function<std::string()>& describe) {
  comm::CollectiveCheck call(channel, name, terms);
  call.prepare(validate);
  const comm::Reduction maximum{DType::int64, ReduceOp::max};
  const comm::Bytes bytes = comm::bytes_of(facts);
  const bool is_inline = call.offer_reduction(maximum, bytes, bytes.data());
  co_await call.compare([&] { return describe(); });
  if (!is_inline) co_await channel.backend().all_reduce(bytes, maximum, 1);
}

std::int64_t rows_of(const Shape& shape) { return shape.empty() ? 1 : shape[0]; }

Shape with_rows(Shape shape, std::int64_t rows) {
  if (shape.empty()) return Shape(rows);
  shape[0] = rows;
  return shape;
}

std::int64_t total_of(const Counts& counts) {
  return std::reduce(counts.values.begin(), counts.values.end());
}

}  // namespace

const char* LinearCollective::name() const noexcept { return name_of(called_as_).text; }

LinearCollective::Checked LinearCollective::check(const Input& input, const LossWeight& weight) {
  static std::atomic<std::int64_t> applications = 0;
  const ConstView& view = input.view;
  Hash terms;
  terms.add(adjoint_of_, view.dtype(), view.device());
  if (!is_adjoint()) {
    const bool rows_may_differ = kind_ == Kind::all_gather || options_.rows;
    terms.add(options_.op, options_.root, options_.rows.has_value());
    for (const std::int64_t extent : rows_may_differ ? with_rows(view.shape(), -1) : view.shape())
      terms.add(extent);
  }
  const std::int64_t rows = rows_of(view.shape());
  const std::int64_t samples = weight.sample_count.value_or(-1);
  CallFacts facts{++applications,
                  input.has_history ? 1 : 0,
                  rows,
                  -rows,
                  static_cast<std::int64_t>(weight.reach),
                  samples,
                  -samples};
  const std::function<void()> check = [&] {
    if (input.error) std::rethrow_exception(input.error);
    if (!is_adjoint()) validate(view);
  };
  const std::function<std::string()> description = [&] { return describe(view); };
  comm::Channel& channel = channel_of(group_);
  channel.run(name(),
              share_facts(channel, name_of(called_as_), terms.value(), facts, check, description));
  serial_ = facts.serial;
  if (!is_adjoint()) plan(view, facts.rows == -facts.minus_rows);

  Checked checked{.needs_gradient = facts.needs_gradient != 0};
  const std::int64_t fewest = -facts.minus_samples;
  if (fewest >= 0 && fewest != facts.samples) {
    const auto reach = static_cast<Reach>(facts.reach);
    if (reach == Reach::unknown) std::rethrow_exception(unknown_weights_error());
    if (reach == Reach::model) {
      checked.input_factor = static_cast<double>(samples) / static_cast<double>(facts.samples);
      checked.result_factor = samples == 0 ? 0 : 1 / checked.input_factor;
    } else if (weight.if_unweighted != nullptr) {
      weight.if_unweighted();
    }
  }
  if (kind_ == Kind::all_gather && options_.op == ReduceOp::average) {
    checked.result_factor /= group_.size();
  }
  return checked;
}

std::string LinearCollective::describe(const ConstView& input) const {
  if (is_adjoint()) {
    return fmt::format(
        "the backward pass of call {}, whose result every rank's loss must depend on", adjoint_of_);
  }
  std::string text = to_string(input) + (input.device() == Device::cpu ? "" : " on a GPU");
  if (kind_ == Kind::broadcast) text += fmt::format(", root {}", options_.root);
  if (kind_ == Kind::all_reduce || kind_ == Kind::reduce_scatter)
    text += ", " + to_string(options_.op);
  return options_.rows ? text + ", with counts" : text;
}

void LinearCollective::validate(const Layout& input) const {
  comm::check_rank(channel_of(group_), name_of(called_as_), "root", options_.root);
  if (options_.op != ReduceOp::sum && options_.op != ReduceOp::average) {
    fail(
        "{}: the reduction is {}, but only sum and average are differentiable; all_gather the "
        "values and reduce them on each rank",
        name(), to_string(options_.op));
  }
  if (kind_ != Kind::reduce_scatter && kind_ != Kind::all_to_all) return;
  const std::int64_t rows = rows_of(input.shape());
  if (!options_.rows) {
    if (rows % group_.size() == 0) return;
    fail("{}: the rows of {} do not split into {} equal shares", name(), to_string(input),
         group_.size());
  }
  const std::vector<std::int64_t>& counts = options_.rows->values;
  const auto in_range = [rows](std::int64_t count) { return count >= 0 && count <= rows; };
  if (std::ssize(counts) != group_.size() || !std::ranges::all_of(counts, in_range) ||
      total_of(*options_.rows) != rows) {
    fail("{}: the tensor is {}, so the counts must be {} numbers of rows that add up to {}", name(),
         to_string(input), group_.size(), rows);
  }
}

void LinearCollective::plan(const Layout& input, bool equal_rows) {
  input_shape_ = result_shape_ = input.shape();
  const std::int64_t rows = rows_of(input_shape_);
  if (kind_ == Kind::reduce_scatter) {
    result_shape_ = with_rows(input_shape_, rows / group_.size());
  } else if (kind_ == Kind::all_gather && equal_rows) {
    result_shape_ = with_rows(input_shape_, rows * group_.size());
  } else if (kind_ == Kind::all_gather || options_.rows) {
    std::vector<std::int64_t> arriving(group_.size());
    options_.rows ? all_to_all(group_, options_.rows->values, arriving)
                  : all_gather(group_, rows, arriving);
    result_rows_.emplace(arriving);
    result_shape_ = with_rows(input_shape_, total_of(*result_rows_));
  }
}

Counts LinearCollective::elements_of(const Counts& rows) const {
  const std::int64_t row = element_count(with_rows(input_shape_, 1));
  Counts elements = rows;
  for (std::int64_t& count : elements.values) count *= row;
  return elements;
}

void LinearCollective::run(const Input& input, const Output& result) const {
  if (input.error || result.error) std::rethrow_exception(input.error ? input.error : result.error);
  // As views, so that autograd does not take these for the program's own plain collectives.
  const ConstView& from = input.view;
  const View& to = result.view;
  const View flat(to.data(), Layout(to.dtype(), {to.numel()}), to.device(), to.stream());
  const bool is_root = group_.rank() == options_.root;
  switch (kind_) {
    case Kind::all_reduce: gpu::copy(to, from); return all_reduce(group_, flat, options_.op);
    case Kind::all_gather:
      return result_rows_ ? all_gather(group_, from, flat, elements_of(*result_rows_))
                          : all_gather(group_, from, flat);
    case Kind::reduce_scatter:
      return options_.rows
                 ? reduce_scatter(group_, from, flat, elements_of(*options_.rows), options_.op)
                 : reduce_scatter(group_, from, flat, options_.op);
    case Kind::all_to_all:
      return options_.rows ? all_to_all(group_, from, flat, elements_of(*options_.rows),
                                        elements_of(*result_rows_))
                           : all_to_all(group_, from, flat);
    case Kind::broadcast:
      if (is_root) gpu::copy(to, from);
      return broadcast(group_, flat, options_.root);
    case Kind::reduce:
      gpu::copy(to, from);
      cohort::reduce(group_, flat, options_.root);
      if (!is_root) gpu::fill(flat, 0);
  }
}

LinearCollective LinearCollective::adjoint() const {
  LinearCollective adjoint = *this;
  adjoint.kind_ = adjoint_kinds.at(static_cast<std::size_t>(kind_));
  adjoint.adjoint_of_ = serial_;
  std::swap(adjoint.input_shape_, adjoint.result_shape_);
  std::swap(adjoint.options_.rows, adjoint.result_rows_);
  return adjoint;
}

}  // namespace cohort::detail::differentiable
