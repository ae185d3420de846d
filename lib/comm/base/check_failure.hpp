#pragma once

#include <exception>

#include <cohort/core/error.hpp>

namespace cohort::detail::comm {

/// Whether `error` is of the kinds that a failed `CollectiveCheck` throws. All ranks of the
/// collective then stop together, and can go on.
inline bool is_check_failure(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
  } catch (const MismatchError&) {
    return true;
  } catch (const RemoteError&) {
    return true;
  } catch (...) {
    return false;
  }
  return false;
}

}  // namespace cohort::detail::comm
