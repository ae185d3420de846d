#pragma once

namespace cohort::detail::comm {

/// A function of NCCL, which is loaded at its first use: a job on CPUs neither needs it nor maps
/// its hundreds of megabytes. Throws `DeviceError` if it is missing.
void* nccl_symbol(const char* name);

}  // namespace cohort::detail::comm
