#include "c/errors.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <utility>

#include <cohort/comm/save_trace.hpp>
#include <cohort/serial/codec.hpp>

#include "comm/internal.hpp"

namespace cohort::detail::c {
namespace {

/// Uses no heap, so that it can report a failed allocation, and works while a thread exits.
struct LastError {
  std::array<char, 4096> message;
  int rank = -1;
};

thread_local constinit LastError last{};

template <class Kind>
const Kind* as(const std::exception& error) noexcept {
  return dynamic_cast<const Kind*>(&error);
}

cohort_status status_of(const std::exception& error) noexcept {
  if (as<ArgumentError>(error)) return COHORT_ERROR_ARGUMENT;
  if (as<HandleError>(error)) return COHORT_ERROR_HANDLE;
  if (as<StateError>(error)) return COHORT_ERROR_STATE;
  if (as<MismatchError>(error)) return COHORT_ERROR_MISMATCH;
  if (as<RemoteError>(error)) return COHORT_ERROR_REMOTE;
  if (as<TimeoutError>(error)) return COHORT_ERROR_TIMEOUT;
  if (as<IoError>(error)) return COHORT_ERROR_IO;
  if (as<DecodeError>(error)) return COHORT_ERROR_DECODE;
  if (as<MpiError>(error)) return COHORT_ERROR_MPI;
  if (as<DeviceError>(error)) return COHORT_ERROR_DEVICE;
  if (as<MemoryError>(error)) return COHORT_ERROR_MEMORY;
  if (as<std::bad_alloc>(error) || as<std::length_error>(error)) return COHORT_ERROR_MEMORY;
  return COHORT_ERROR_OTHER;
}

int blamed_rank(const std::exception& error) noexcept {
  if (const auto* remote = as<RemoteError>(error)) return remote->rank();
  const auto* timeout = as<TimeoutError>(error);
  return timeout && !timeout->missing_ranks().empty() ? timeout->missing_ranks().front() : -1;
}

/// The surrogate's C++ names, and C's and Fortran's. The first that fits is taken.
constexpr std::array<std::pair<std::string_view, std::string_view>, 7> c_names{{
    {"Trainer::from_json", "cohort_trainer_create"},
    {"Trainer::from_file", "cohort_trainer_create"},
    {"Trainer::", "cohort_trainer_"},
    {"Predictor::description", "cohort_predictor_fields"},
    {"Predictor::", "cohort_predictor_"},
    {"surrogate::one_sample", "COHORT_ONE_SAMPLE"},
    {"surrogate::sample_dims", "cohort_sample_dims of "},
}};

void set_message(std::string_view function, std::string_view text) noexcept {
  // The library's message may start with its own name for the operation.
  const std::string_view head = text.substr(0, text.find(": "));
  const bool is_surrogate = (head.starts_with("Trainer::") || head.starts_with("Predictor")) &&
                            head.find(' ') == std::string_view::npos;
  if (head != text && (is_surrogate || head == function.substr(function.find('_') + 1))) {
    text.remove_prefix(head.size() + 2);
  }
  std::size_t size = 0;
  const auto append = [&](std::string_view part) {
    size += part.copy(last.message.data() + size, last.message.size() - 1 - size);
  };
  append(function);
  append(": ");
  while (!text.empty()) {
    const auto name = std::ranges::find_if(  // NOLINT(readability-qualified-auto)
        c_names, [&](const auto& names) { return text.starts_with(names.first); });
    append(name != c_names.end() ? name->second : text.substr(0, 1));
    text.remove_prefix(name != c_names.end() ? name->first.size() : 1);
  }
  last.message[size] = '\0';
}

}  // namespace

cohort_status record_error(const char* function) noexcept {
  try {
    throw;
  } catch (const std::exception& error) {
    set_message(function, error.what());
    last.rank = blamed_rank(error);
    return status_of(error);
  } catch (...) {
    set_message(function, "an exception that does not derive from std::exception");
    last.rank = -1;
    return COHORT_ERROR_OTHER;
  }
}

}  // namespace cohort::detail::c

using namespace cohort::detail;

const char* cohort_last_error() { return c::last.message.data(); }
int cohort_last_error_rank() { return c::last.rank; }
const char* cohort_version() {
  static const std::string version =
      fmt::format("{}.{}.{}", COHORT_VERSION_MAJOR, COHORT_VERSION_MINOR, COHORT_VERSION_PATCH);
  return version.c_str();
}

void cohort_check(cohort_status status) {
  if (status != COHORT_OK) cohort_abort(cohort_last_error());
}

void cohort_abort(const char* message) {
  int started = 0;
  int ended = 1;
  int rank = 0;
  if (MPI_Initialized(&started) == MPI_SUCCESS && MPI_Finalized(&ended) == MPI_SUCCESS &&
      started != 0 && ended == 0 && MPI_Comm_rank(MPI_COMM_WORLD, &rank) == MPI_SUCCESS) {
    std::fprintf(stderr, "cohort: error on rank %d: %s\n", rank, c::or_empty(message));
    cohort::save_trace();
    comm::abort_job("");
  }
  std::fprintf(stderr, "cohort: error: %s\n", c::or_empty(message));
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}
