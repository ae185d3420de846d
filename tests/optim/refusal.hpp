#pragma once

#include <gmock/gmock.h>

#include <cohort/core/error.hpp>

/// Expects the statement to throw `ArgumentError` with `text` in its message.
#define EXPECT_REFUSED(text, ...)   \
  EXPECT_THAT([&] { __VA_ARGS__; }, \
              testing::ThrowsMessage<cohort::ArgumentError>(testing::HasSubstr(text)))
