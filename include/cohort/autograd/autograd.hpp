#pragma once

#include <cohort/autograd/function.hpp>
#include <cohort/autograd/grad_mode.hpp>
#include <cohort/autograd/gradient.hpp>
#include <cohort/autograd/loss.hpp>
#include <cohort/autograd/ops.hpp>
