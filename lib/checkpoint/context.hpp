#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include <cohort/serial/codec.hpp>

#include "core/report.hpp"

namespace cohort::detail {

/// Called between the steps of long work, to show that it is moving.
using Tick = std::function<void()>;

/// Runs `body`, putting `context` in front of the errors that files and arguments cause.
template <class Body>
decltype(auto) in_context(std::string_view context, const Body& body) {
  try {
    return body();
  } catch (const IoError& error) {
    fail<IoError>("{}: {}", context, error.what());
  } catch (const ArgumentError& error) {
    fail<ArgumentError>("{}: {}", context, error.what());
  } catch (const DecodeError& error) {
    fail<DecodeError>("{}: {}", context, error.what());
  } catch (const StateError& error) {
    fail<StateError>("{}: {}", context, error.what());
  }
}

template <class Body>
decltype(auto) about(const std::filesystem::path& path, const Body& body) {
  return in_context(fmt::format("'{}'", path.string()), body);
}

}  // namespace cohort::detail
