#pragma once

// All that the server and the trainers, which are different programs, know of each other:
//
//     mpirun -np 1 parameter_server : -np 3 parameter_trainer

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include <cohort/comm/comm.hpp>
#include <cohort/rpc/rpc.hpp>
#include <cohort/tensor/tensor.hpp>

/// The weight and the bias of each of two layers.
using Weights = std::vector<cohort::rpc::RRef<cohort::Tensor>>;

constexpr int server_rank = 0;
constexpr cohort::rpc::Function<Weights()> get_weights{"get_weights"};

enum class Role : std::uint8_t { server, trainer };

/// Collective. Returns the ranks that have the same role.
inline cohort::Group join_as(Role role, const cohort::Group& world) {
  if (world.size() < 2 || (role == Role::server) != (world.rank() == server_rank)) {
    throw std::invalid_argument(
        "run parameter_server on rank 0, and parameter_trainer on the rest");
  }
  return world.split(static_cast<int>(role), world.rank());
}

inline std::string data_folder(const std::vector<std::string>& arguments) {
  if (arguments.empty()) return "/usr/share/datasets/fashion-mnist";
  if (arguments.size() == 2 && arguments[0] == "--data") return arguments[1];
  throw std::invalid_argument("the only option is --data FOLDER");
}
