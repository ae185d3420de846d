#pragma once

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace cohort {

/// The base of everything that Cohort throws. docs/errors.md says what state each error leaves.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An argument, option or environment variable has a value that cannot be used.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

/// The call is valid, but not now: the graph was freed, MPI has ended.
class StateError : public Error {
 public:
  using Error::Error;
};

/// A file cannot be read or written, or its contents are malformed.
class IoError : public Error {
 public:
  using Error::Error;
};

/// Bytes are truncated or corrupt, or hold another type than the one asked for.
class DecodeError : public Error {
 public:
  using Error::Error;
};

/// Host memory for an array, a message or a handler's stack cannot be had.
class MemoryError : public Error {
 public:
  using Error::Error;
};

/// An MPI call returned an error.
class MpiError : public Error {
 public:
  using Error::Error;
};

/// There is no GPU, its memory is used up, or CUDA, cuBLAS or NCCL returned an error.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// Ranks disagree about an operation. No buffer was touched and the group stays usable.
class MismatchError : public Error {
 public:
  using Error::Error;
};

/// Some ranks did not arrive before the deadline, or never can. The group is broken.
class TimeoutError : public Error {
 public:
  explicit TimeoutError(const std::string& message, std::vector<int> missing_ranks = {})
      : Error(message), missing_ranks_(std::move(missing_ranks)) {}

  /// Ranks in the group, ascending. Empty where they could not be identified.
  const std::vector<int>& missing_ranks() const noexcept { return missing_ranks_; }

 private:
  std::vector<int> missing_ranks_;
};

/// The operation failed on another rank, whose own message is part of `what()`.
class RemoteError : public Error {
 public:
  RemoteError(const std::string& message, int rank) : Error(message), rank_(rank) {}

  /// The failing rank in the group; the lowest if several failed.
  int rank() const noexcept { return rank_; }

 private:
  int rank_;
};

}  // namespace cohort
