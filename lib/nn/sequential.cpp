#include <cohort/nn/sequential.hpp>

#include <string>

#include "core/error/report.hpp"

namespace cohort::nn {

std::vector<Sequential::Function>& Sequential::layers() const {
  if (!layers_) detail::fail<StateError>("Sequential: the module has been moved from");
  return *layers_;
}

std::size_t Sequential::size() const { return layers().size(); }

void Sequential::append(const Module& module, Function function) const {
  if (!function) detail::fail("Sequential: layer {} is an empty function", size());
  register_module(std::to_string(size()), module);
  layers().push_back(std::move(function));
}

Tensor Sequential::operator()(const Tensor& input) const {
  Tensor value = input;
  for (const Function& layer : layers()) value = layer(value);
  return value;
}

}  // namespace cohort::nn
