#pragma once

// All of the optional component `cohort::libtorch`: see docs/libtorch.md.

#include <cohort/libtorch/tensor.hpp>
