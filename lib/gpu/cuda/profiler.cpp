#include "gpu/profiler.hpp"

#include <nvtx3/nvToolsExt.h>

#include "core/trace/trace.hpp"

namespace cohort::detail::gpu {
namespace {

/// Null unless a tool has attached itself to NVTX.
nvtxDomainHandle_t domain() noexcept {
  static auto* const handle = nvtxDomainCreateA("Cohort");
  return handle;
}

std::uint64_t start_range(const char* name) noexcept {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name;
  return nvtxDomainRangeStartEx(domain(), &attributes);
}

void end_range(std::uint64_t range) noexcept { nvtxDomainRangeEnd(domain(), range); }

constexpr trace::Profiler nvtx{start_range, end_range};

}  // namespace

void look_for_profiler() noexcept {
  if (domain() != nullptr) trace::attach_profiler(nvtx);
}

}  // namespace cohort::detail::gpu
