#include "gpu/profiler.hpp"

#include <nvtx3/nvToolsExt.h>

namespace cohort::detail::gpu::profiler {
namespace {

/// Null unless a tool has attached itself to NVTX.
nvtxDomainHandle_t domain() noexcept {
  static auto* const handle = nvtxDomainCreateA("Cohort");
  return handle;
}

}  // namespace

bool is_attached() noexcept { return domain() != nullptr; }

std::uint64_t start_range(const char* name) noexcept {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name;
  return nvtxDomainRangeStartEx(domain(), &attributes);
}

void end_range(std::uint64_t range) noexcept { nvtxDomainRangeEnd(domain(), range); }

}  // namespace cohort::detail::gpu::profiler
