#pragma once

#include <cohort/model_parallel/autograd_context.hpp>
#include <cohort/model_parallel/distributed_optimizer.hpp>
#include <cohort/model_parallel/enable.hpp>
#include <cohort/model_parallel/remote_module.hpp>
