#include "libtorch/startup.hpp"

#include "libtorch/fibers.hpp"

// The link line names it, so that a static link keeps this file.
extern "C" const bool cohort_libtorch_started = [] {
  cohort::libtorch::prepare_fibers();
  cohort::libtorch::add_autograd();
  cohort::libtorch::add_torchscript();
  return true;
}();
