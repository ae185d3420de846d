// What linking this library adds to Cohort, before `main`.

namespace cohort::libtorch {
namespace {

bool start() { return true; }

}  // namespace

// The link line names it, so that a static link keeps this file.
extern "C" const bool cohort_libtorch_started = start();

}  // namespace cohort::libtorch
