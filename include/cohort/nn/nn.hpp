#pragma once

#include <cohort/autograd/autograd.hpp>
#include <cohort/nn/activations.hpp>
#include <cohort/nn/dropout.hpp>
#include <cohort/nn/embedding.hpp>
#include <cohort/nn/linear.hpp>
#include <cohort/nn/module.hpp>
#include <cohort/nn/normalization.hpp>
#include <cohort/nn/sequential.hpp>
