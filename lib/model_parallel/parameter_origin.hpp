#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <cohort/rpc/agent.hpp>

namespace cohort::detail::model_parallel {

struct ParameterOrigin {
  std::uint64_t module = 0;  ///< The id of the module's reference.
  std::string name;
};

/// Known for the references that a `RemoteModule` has listed for this process, and their copies.
std::optional<ParameterOrigin> origin_of(const rpc::RRef<Tensor>& parameter);

}  // namespace cohort::detail::model_parallel
