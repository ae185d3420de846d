#include <cohort/data_parallel/reducer.hpp>

#include "data_parallel/reducer/reducer_state.hpp"

namespace cohort {

Reducer::Reducer(const Group& group, std::vector<GradientInfo> gradients,
                 const ReducerOptions& options)
    : state_(std::make_unique<detail::data_parallel::ReducerState>(group, std::move(gradients),
                                                                   options)) {}
Reducer::Reducer(Reducer&&) noexcept = default;
Reducer& Reducer::operator=(Reducer&&) noexcept = default;
Reducer::~Reducer() = default;

void Reducer::begin(const PassOptions& options) { state_->begin(options); }
bool Reducer::accepts_in_place(std::size_t index) const { return state_->accepts_in_place(index); }
void Reducer::submit(std::size_t index, const ConstView& values) { state_->submit(index, values); }
void Reducer::finish() { state_->finish(); }
void Reducer::fail(const std::exception_ptr& error) { state_->fail(error); }
void Reducer::assign(std::size_t index, const ConstView& values) { state_->assign(index, values); }
void Reducer::clear(std::size_t index) { state_->clear(index); }
void Reducer::clear() { state_->clear(); }
std::size_t Reducer::buckets_started() const noexcept { return state_->launcher().started(); }

bool Reducer::has_gradient(std::size_t index) const {
  return state_->slot_at(index, "has_gradient").held;
}

const Tensor& Reducer::gradient(std::size_t index) const {
  return state_->slot_at(index, "gradient").values;
}

ReducerStatistics Reducer::statistics() const { return state_->statistics(); }

}  // namespace cohort
