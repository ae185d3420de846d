#include "data_parallel/replica/collective_counter.hpp"

#include "comm/internal.hpp"

namespace cohort::detail::data_parallel {

CollectiveCounter::Internal::Internal(const CollectiveCounter& counter)
    : counter_(counter), of_program_(counter.count()) {}

CollectiveCounter::Internal::~Internal() { *counter_.internal_ += counter_.count() - of_program_; }

std::int64_t CollectiveCounter::count() const {
  return channel_of(group_).collectives_issued() - *internal_;
}

}  // namespace cohort::detail::data_parallel
