// Stands in for communicator.cpp. With a version of 0, no communicator is ever asked for.

#include "comm/transport/nccl/communicator.hpp"
#include "core/error/report.hpp"

namespace cohort::detail::comm {
namespace {

[[noreturn]] void refuse() { fail<StateError>("this build of Cohort has no NCCL"); }

}  // namespace

int nccl_version() { return 0; }
void load_nccl() { refuse(); }
NcclId make_nccl_id() { refuse(); }

NcclCommunicator::NcclCommunicator(const NcclId& /*id*/, int /*ranks*/, int /*rank*/) { refuse(); }
NcclCommunicator::~NcclCommunicator() { handle_ = nullptr; }
void NcclCommunicator::launch(std::span<const NcclCall> /*calls*/, Stream /*stream*/) { refuse(); }
bool NcclCommunicator::is_settled() { refuse(); }
void NcclCommunicator::destroy() noexcept {}
void NcclCommunicator::abort(std::vector<NcclCommunicator*> /*all*/,
                             const std::exception_ptr& /*why*/) noexcept {}

}  // namespace cohort::detail::comm
