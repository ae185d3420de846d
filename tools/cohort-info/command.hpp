#pragma once

namespace cohort::info {

/// The whole of `cohort-info`. Returns its exit code.
int run_command(int argc, char** argv);

}  // namespace cohort::info
