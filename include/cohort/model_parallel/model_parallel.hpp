#pragma once

#include <cohort/model_parallel/autograd_context.hpp>
#include <cohort/model_parallel/enable.hpp>
