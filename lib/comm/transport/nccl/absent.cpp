// Stands in for communicator.cpp. With a version of 0, no communicator is ever asked for.

#include "comm/transport/nccl/communicator.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::comm {
namespace {

[[noreturn]] void throw_no_nccl() { fail<StateError>("this build of Cohort has no NCCL"); }

}  // namespace

int nccl_version() { return 0; }
void load_nccl() { throw_no_nccl(); }
NcclId make_nccl_id() { throw_no_nccl(); }

NcclCommunicator::NcclCommunicator(const NcclId& /*id*/, int /*ranks*/, int /*rank*/) {
  throw_no_nccl();
}
NcclCommunicator::~NcclCommunicator() { handle_ = nullptr; }
void NcclCommunicator::launch(std::span<const NcclCall> /*calls*/, Stream /*stream*/) {
  throw_no_nccl();
}
bool NcclCommunicator::is_settled() { throw_no_nccl(); }
void NcclCommunicator::destroy() noexcept {}
void NcclCommunicator::abort(std::vector<NcclCommunicator*> /*all*/,
                             const std::exception_ptr& /*why*/) noexcept {}

}  // namespace cohort::detail::comm
