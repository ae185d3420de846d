#include "data_parallel/collective_counter.hpp"

#include "comm/engine/channel.hpp"

namespace cohort::detail {

CollectiveCounter::Internal::Internal(const CollectiveCounter& counter)
    : counter_(counter), of_program_(counter.count().of_program) {}

CollectiveCounter::Internal::~Internal() {
  *counter_.internal_ = counter_.count().all - of_program_;
}

CollectiveCount CollectiveCounter::count() const {
  const std::int64_t all = group_.channel().collectives_issued();
  return {all, all - *internal_};
}

}  // namespace cohort::detail
