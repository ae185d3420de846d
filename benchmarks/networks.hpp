#pragma once

#include <string>
#include <vector>

#include <cohort/data_parallel/reducer.hpp>
#include <cohort/nn/nn.hpp>

namespace cohort::bench {

/// A ReLU network, and its batch on one rank.
struct Network {
  std::vector<int> widths;
  int batch;
  std::size_t bucket_bytes = ReducerOptions{}.bucket_bytes;
};

inline nn::Sequential mlp(const std::vector<int>& widths) {
  nn::Sequential model;
  for (std::size_t i = 1; i < widths.size(); ++i) {
    if (i > 1) model.push_back(nn::ReLU());
    model.push_back(nn::Linear(widths[i - 1], widths[i]));
  }
  return model;
}

struct StepRow {
  std::string name;
  Network network;
  int samples;
};

/// The networks on which a training step is timed.
inline std::vector<StepRow> step_rows() {
  std::vector<int> deep(65, 128);
  deep.push_back(10);
  return {{"small", {{784, 256, 128, 10}, 64}, 200},
          {"deep", {deep, 32}, 200},
          {"wide", {{784, 2048, 2048, 2048, 10}, 32}, 30}};
}

}  // namespace cohort::bench
