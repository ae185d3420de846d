#pragma once

namespace cohort::detail::inline core {

/// The process's one `T`. Static objects, and MPI if it ends in `atexit`, may use it until the end.
template <class T>
T& never_destroyed() {
  static T* const instance = new T;
  return *instance;
}

}  // namespace cohort::detail::inline core
