#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include <cohort/nn/module.hpp>

namespace cohort::nn {

/// Anything that can be called with a tensor and returns one: a module, a function or a lambda.
template <class T>
concept Layer = std::is_invocable_r_v<Tensor, T&, const Tensor&>;

/// Applies layers one after another. They are its children "0", "1" and so on; a layer that is no
/// module takes a number too.
class Sequential : public Module {
 public:
  Sequential() = default;

  /// Given one `Sequential` alone, this is the copy constructor; nest that with `push_back`.
  template <class... Layers>
  requires(sizeof...(Layers) > 1 || !(std::derived_from<Layers, Sequential> || ...)) &&
      (Layer<Layers> && ...) explicit Sequential(Layers... layers) {
    (push_back(std::move(layers)), ...);
  }

  /// Appends a layer. Every handle to this model sees it.
  template <Layer L>
  void push_back(L layer) const {
    if constexpr (std::derived_from<L, Module>) {
      append(layer, layer);
    } else {
      append(Module(), std::move(layer));
    }
  }

  /// The number of layers.
  std::size_t size() const;

  Tensor operator()(const Tensor& input) const;

 private:
  using Function = std::function<Tensor(const Tensor&)>;

  void append(const Module& module, Function function) const;
  std::vector<Function>& layers() const;

  std::shared_ptr<std::vector<Function>> layers_ = std::make_shared<std::vector<Function>>();
};

}  // namespace cohort::nn
