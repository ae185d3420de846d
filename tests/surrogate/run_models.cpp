// Serves onnx_test.py and libraries_test.py. Each line of input is a request with its words
// separated by tabs, and gets one line in answer: "ok" and the results, or the kind of error and
// its message. Arrays are in a safetensors file, with the samples first, and are named x0, x1...,
// y0..., dx0... and dy0....

#include <mpi.h>

#include <atomic>
#include <future>
#include <iostream>
#include <optional>
#include <sstream>

#include <fmt/core.h>

#include <cohort/comm/runtime.hpp>
#include <cohort/io/safetensors.hpp>
#include <cohort/surrogate/surrogate.hpp>

#include "surrogate/model/fields.hpp"
#include "surrogate/onnx/importer.hpp"

namespace {

using namespace cohort;
using Words = std::vector<std::string>;

template <class Entry>
std::vector<Entry> entries_named(const NamedTensors& arrays, const std::string& prefix,
                                 int sample_dim = 0) {
  std::vector<Entry> entries;
  for (;;) {
    const auto found =
        std::ranges::find(arrays, prefix + std::to_string(entries.size()), &NamedTensor::name);
    if (found == arrays.end()) return entries;
    entries.emplace_back(found->tensor, sample_dim);
  }
}

std::string describe(const surrogate::Predictor& predictor) {
  const surrogate::Description description = predictor.description();
  std::string text = predictor.engine().name;
  for (const auto* fields : {&description.inputs, &description.outputs}) {
    text += '\t';
    for (const surrogate::Field& field : *fields) {
      text += fmt::format("{} {} {};", field.name, to_string(field.dtype), to_string(field.shape));
    }
  }
  return text;
}

/// Adds the outputs to the file, and the gradients by the inputs if it has those by the outputs.
void predict(const surrogate::Predictor& predictor, const std::string& path) {
  NamedTensors arrays = load_safetensors(path);
  const auto inputs = entries_named<surrogate::Samples>(arrays, "x");
  const auto gradients = entries_named<surrogate::Samples>(arrays, "dy");
  const auto add = [&](const std::string& prefix, const std::vector<surrogate::Field>& fields) {
    for (std::size_t i = 0; i < fields.size(); ++i) {
      const Shape shape =
          detail::surrogate::with_samples(inputs.at(0).view.shape()[0], fields[i].shape);
      arrays.push_back({prefix + std::to_string(i), Tensor::zeros(shape, DType::float64)});
    }
    return entries_named<surrogate::MutableSamples>(arrays, prefix);
  };
  const auto outputs = add("y", predictor.description().outputs);
  if (!gradients.empty()) {
    predictor.predict_with_gradient(inputs, {}, gradients,
                                    add("dx", predictor.description().inputs));
  }
  predictor.predict(inputs, outputs);
  save_safetensors(arrays, path);
}

int sample_dim_named(const std::string& word) {
  if (word == "one") return surrogate::one_sample;
  // Fortran's sample_dim=[1, 2].
  if (word == "grid") return detail::SampleDimSet::from_fortran(surrogate::sample_dims(-1, -2));
  return std::stoi(word);
}

/// Overwrites the file's outputs and input gradients, which gives a test the choice of their shapes
/// and types. Takes the file and the arrays' sample dimension.
void fill(const surrogate::Predictor& predictor, const Words& words) {
  const NamedTensors arrays = load_safetensors(words.at(1));
  const int dim = sample_dim_named(words.at(2));
  const auto inputs = entries_named<surrogate::Samples>(arrays, "x", dim);
  const auto outputs = entries_named<surrogate::MutableSamples>(arrays, "y", dim);
  const auto gradients = entries_named<surrogate::Samples>(arrays, "dy", dim);
  if (!gradients.empty()) {
    predictor.predict_with_gradient(inputs, {}, gradients,
                                    entries_named<surrogate::MutableSamples>(arrays, "dx", dim));
  }
  predictor.predict(inputs, outputs);
  save_safetensors(arrays, words[1]);
}

/// Takes arrays and two models, and loads those in turn while threads predict. Returns how many
/// results were neither model's.
int swap_under_threads(const Words& words) {
  const auto result_of = [&](const surrogate::Predictor& predictor) {
    const NamedTensors arrays = load_safetensors(words.at(1));
    predictor.predict(entries_named<surrogate::Samples>(arrays, "x"),
                      entries_named<surrogate::MutableSamples>(arrays, "y"));
    return std::ranges::find(arrays, "y0", &NamedTensor::name)->tensor.to_vector<double>();
  };
  surrogate::Predictor predictor(words.at(2));
  const std::array right{result_of(predictor), result_of(surrogate::Predictor(words.at(3)))};
  std::atomic<int> loads = 0;
  const auto count_wrong = [&] {
    int wrong = 0;
    for (int call = 0; call < 50 || loads < 4; ++call) {
      wrong += std::ranges::count(right, result_of(predictor)) == 0 ? 1 : 0;
    }
    return wrong;
  };
  std::array<std::future<int>, 3> threads;
  for (auto& thread : threads) thread = std::async(std::launch::async, count_wrong);
  for (; loads < 4; ++loads) predictor.load(words[3 - loads % 2]);
  return threads[0].get() + threads[1].get() + threads[2].get();
}

/// Takes a description, the arrays, a number of steps, and the paths of a save and of an export.
void train(const Group& world, const Words& words) {
  surrogate::Trainer trainer = surrogate::Trainer::from_file(world, words.at(1));
  const NamedTensors arrays = load_safetensors(words.at(2));
  const auto inputs = entries_named<surrogate::Samples>(arrays, "x");
  const auto targets = entries_named<surrogate::Samples>(arrays, "y");
  trainer.fit_standardization(inputs, targets);
  for (int step = 0; step < std::stoi(words.at(3)); ++step) trainer.train(inputs, targets);
  trainer.save(words.at(4));
  trainer.export_onnx(words.at(5));
}

void serve(const Group& world) {
  std::optional<surrogate::Predictor> predictor;
  for (std::string line; std::getline(std::cin, line);) {
    Words words;
    std::istringstream stream(line);
    for (std::string word; std::getline(stream, word, '\t');) words.push_back(word);
    std::string answer = "ok\t";
    try {
      if (words.at(0) == "load") {
        answer += describe(predictor.emplace(words.at(1)));
      } else if (words[0] == "predict") {
        predict(predictor.value(), words.at(1));
      } else if (words[0] == "fill") {
        fill(predictor.value(), words);
      } else if (words[0] == "reason") {
        answer += predictor.value().engine().reason;
      } else if (words[0] == "swap") {
        answer += std::to_string(swap_under_threads(words));
      } else if (words[0] == "train") {
        train(world, words);
      } else {
        for (const auto name : detail::surrogate::onnx::operator_names())
          answer += fmt::format("{} ", name);
      }
    } catch (const ArgumentError& error) {
      answer = fmt::format("ArgumentError\t{}", error.what());
    } catch (const IoError& error) {
      answer = fmt::format("IoError\t{}", error.what());
    } catch (const Error& error) {
      answer = fmt::format("Error\t{}", error.what());
    }
    std::ranges::replace(answer, '\n', ' ');
    std::cout << answer << std::endl;
  }
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  serve(Runtime(MPI_COMM_WORLD).world());
  MPI_Finalize();
}
