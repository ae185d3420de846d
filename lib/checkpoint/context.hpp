#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include <cohort/serial/codec.hpp>

#include "core/error/report.hpp"

namespace cohort::detail::checkpoint {

/// Called between the steps of long work, so that waiting ranks do not time out.
using Heartbeat = std::function<void()>;

/// How a message names the scope for state that differs between ranks.
inline constexpr std::string_view per_rank_scope =
    "StateScope::per_rank (COHORT_PER_RANK in C and Fortran)";

/// What a message advises when an optimizer's parameters are not those that were saved.
inline constexpr std::string_view other_parameters_remedy =
    "give it the parameters that it had, or to start it afresh in C++, name it in "
    "LoadOptions::skip";

/// How a message names one of an entry's arrays.
inline std::string subject_of(std::string_view key) {
  return key.empty() ? "the array" : fmt::format("'{}'", key);
}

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

}  // namespace cohort::detail::checkpoint
