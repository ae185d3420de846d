#pragma once

#include <gmock/gmock.h>

#include <cohort/serial/serial.hpp>

template <class T>
T round_trip(const T& object) {
  return cohort::serial::decode<T>(cohort::serial::encode(object));
}

/// Matches a function that throws `E` with `text` in its message.
template <class E>
auto throws(const std::string& text) {
  return testing::ThrowsMessage<E>(testing::HasSubstr(text));
}
