#pragma once

#include <string>

/// What is looked up while the program runs. cuBLAS is loaded at its first use, so that a program
/// that stays on the CPU neither needs its hundreds of megabytes nor spends time on mapping them.
namespace cohort::detail::gpu {

/// A function of a shared library, which is sought on the loader's path and then in the toolkit
/// that Cohort was built with. Throws `DeviceError` if either is missing.
void* vendor_symbol(const std::string& library, const char* name);

/// Whether the program has made any GPU current on this thread. The runtime cannot tell that from
/// its default of GPU 0.
bool has_current_context();

}  // namespace cohort::detail::gpu
