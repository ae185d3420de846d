#pragma once

#include <exception>

#include <cohort/core/error.hpp>

namespace cohort::detail {

/// Whether `error` is of the kinds that a ballot gives when it does not pass. All ranks of the
/// collective then stop together, and can go on.
inline bool is_refusal(const std::exception_ptr& error) {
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

}  // namespace cohort::detail
