#pragma once

#include <cohort/optim/adagrad.hpp>
#include <cohort/optim/adam.hpp>
#include <cohort/optim/clip.hpp>
#include <cohort/optim/optimizer.hpp>
#include <cohort/optim/schedule.hpp>
#include <cohort/optim/sgd.hpp>
