#pragma once

// Groups and collectives, without the training layers.

#include <cohort/comm/all_reduce.hpp>
#include <cohort/comm/all_to_all.hpp>
#include <cohort/comm/allocate_shared.hpp>
#include <cohort/comm/barrier.hpp>
#include <cohort/comm/broadcast.hpp>
#include <cohort/comm/gather.hpp>
#include <cohort/comm/objects.hpp>
#include <cohort/comm/point_to_point.hpp>
#include <cohort/comm/reduce.hpp>
#include <cohort/comm/run.hpp>
#include <cohort/comm/runtime.hpp>
#include <cohort/comm/scatter.hpp>
#include <cohort/core/error.hpp>
#include <cohort/core/progress.hpp>
