#pragma once

#include <cohort/surrogate/model.hpp>
#include <cohort/surrogate/predictor.hpp>
#include <cohort/surrogate/trainer.hpp>
