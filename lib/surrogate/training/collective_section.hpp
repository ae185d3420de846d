#pragma once

#include <exception>
#include <string>

#include <cohort/comm/group.hpp>

#include "comm/internal.hpp"
#include "core/error/namespaces.hpp"

namespace cohort::detail::surrogate {

/// Collective. Runs local work, and throws on all ranks if it threw on any, or if the ranks' call
/// signatures differ. The work runs before the check, since it may wait for a GPU or a file.
template <class Work>
void collective_section(const Group& group, comm::Name name, const std::string& signature,
                        Work&& work) {
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  comm::check_together(channel_of(group), name, signature, [&] {
    if (failure) std::rethrow_exception(failure);
  });
}

}  // namespace cohort::detail::surrogate
