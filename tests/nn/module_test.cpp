#include <string>

#include <cohort/nn/nn.hpp>

#include "support/tensor_checks.hpp"

namespace cohort::test {
namespace {

using Names = std::vector<std::string>;

Names names_of(const NamedTensors& tensors) {
  Names names;
  for (const NamedTensor& entry : tensors) names.push_back(entry.name);
  return names;
}

/// Registers a child before its own parameter, and ties two weights.
struct Tied : nn::Module {
  Tied() { head.register_parameter("weight", table.weight()); }

  Tensor operator()(const Tensor& indices, double shift) const {
    register_buffer("calls", buffer("calls") + 1);
    return head(table(indices)) * scale + shift;
  }

  nn::Embedding table = register_module("table", nn::Embedding(3, 2));
  Tensor first_calls = register_buffer("calls", Tensor::zeros({}));
  Tensor scale = register_parameter("scale", Tensor::ones({}));
  nn::Linear head = register_module("head", nn::Linear(2, 3));
};

TEST(Module, NamesAndOrderFollowPyTorch) {
  const Tied model;
  EXPECT_EQ(names_of(model.named_parameters()), (Names{"scale", "table.weight", "head.bias"}));
  EXPECT_EQ(names_of(model.named_buffers()), Names{"calls"});
  EXPECT_EQ(names_of(model.state_dict()),
            (Names{"scale", "calls", "table.weight", "head.weight", "head.bias"}));
  EXPECT_FALSE(model.state_dict()[0].tensor.requires_grad());
}

TEST(Module, TiedWeightsGetBothGradients) {
  const Tied model;
  model.to(DType::float64);
  EXPECT_TRUE(matches_differences(model.parameters(), [&] {
    return model(Tensor::from({2, 0}), 1);
  }));
  model.zero_grad();
  EXPECT_FALSE(model.table.weight().grad().defined());
}

TEST(Module, AViewFromBeforeAConversionThrows) {
  const nn::Linear layer(2, 2);
  const View of_weight = layer.weight().mutable_view();
  const Tensor old_bias = layer.bias().detach();
  const Values before = values_of(old_bias);
  layer.to(DType::float64);
  EXPECT_REFUSED(StateError, of_weight.data(), "take a new view");
  EXPECT_EQ(values_of(old_bias), before);
  EXPECT_EQ(values_of(layer.bias()), before);
}

TEST(Module, CopiesAreOneModel) {
  const Tied model;
  const nn::Module sliced = model;  // NOLINT(performance-unnecessary-copy-initialization)
  model(Tensor::from({0}), 0);
  EXPECT_EQ(sliced.buffers().at(0).item(), 1);
  sliced.eval();
  EXPECT_FALSE(model.head.is_training());
  model.train();
  EXPECT_TRUE(sliced.child("head").is_training());
}

TEST(Module, SequentialTakesAnyCallableAndGrows) {
  const nn::Sequential model(relu, [](const Tensor& x) { return x * 2; });
  const std::vector<nn::Sequential> copies{model};
  EXPECT_EQ(values_of(model(Tensor::from({-1.F, 3.F}))), (Values{0, 6}));
  model.push_back(nn::Sequential(nn::Linear(2, 5, {.bias = false})));
  EXPECT_EQ(copies[0].size(), 3U);
  EXPECT_EQ(copies[0](Tensor::ones({2})).shape(), Shape{5});
  EXPECT_EQ(names_of(copies[0].named_parameters()), Names{"2.0.weight"});
  EXPECT_EQ(nn::Sequential()(Tensor::ones({})).item(), 1);
}

TEST(Module, LoadingConvertsWidthsAndNeedsOneNameOfATie) {
  const Tied source;
  const Tied target;
  source.to(DType::float64);
  NamedTensors state = source.state_dict();
  std::erase_if(state, [](const NamedTensor& entry) { return entry.name == "table.weight"; });
  target.load_state_dict(state);
  EXPECT_TRUE(is_near(target.table.weight(), cast(source.table.weight(), DType::float32)));
}

TEST(Module, LoadingRefusesTwoValuesForATie) {
  const Tied model;
  NamedTensors state = Tied().state_dict();
  Tensor& head = std::ranges::find(state, "head.weight", &NamedTensor::name)->tensor;
  head = cast(head, DType::float64);
  model.load_state_dict(state);
  const Values before = values_of(model.table.weight());
  head = head + 1;
  EXPECT_REFUSED(ArgumentError, model.load_state_dict(state),
                 "\"table.weight\" and \"head.weight\" are tied, but their values differ");
  EXPECT_EQ(values_of(model.table.weight()), before);
}

TEST(Module, LoadingComparesWhateverSharesMemory) {
  float memory[4] = {};
  const nn::Module model;
  model.register_buffer("matrix", Tensor::wrap(View(memory, {2, 2})));
  model.register_buffer("transposed", Tensor::wrap(View(memory, {2, 2}, {1, 2})));
  model.register_buffer("last", Tensor::wrap(View(memory + 3, {1})));
  const Tensor matrix = Tensor::from({1.F, 2.F, 3.F, 4.F}, {2, 2});
  const auto load = [&](const Tensor& transposed, float last) {
    model.load_state_dict(
        {{"matrix", matrix}, {"transposed", transposed}, {"last", Tensor::full({1}, last)}});
  };
  load(transpose(matrix, 0, 1), 4);
  EXPECT_REFUSED(ArgumentError, load(matrix, 4), "\"matrix\" and \"transposed\" are tied");
  EXPECT_REFUSED(ArgumentError, load(transpose(matrix, 0, 1), 5), "and \"last\" are tied");
  EXPECT_THAT(memory, testing::ElementsAre(1, 2, 3, 4));

  const nn::Module columns;
  columns.register_buffer("left", Tensor::wrap(View(memory, {2}, {2})));
  columns.register_buffer("right", Tensor::wrap(View(memory + 1, {2}, {2})));
  columns.load_state_dict({{"left", Tensor::full({2}, 5)}, {"right", Tensor::full({2}, 6)}});
  EXPECT_THAT(memory, testing::ElementsAre(5, 6, 5, 6));
}

TEST(Module, LoadingRefusesOnlyFiniteValuesThatOverflow) {
  const auto loaded = [](double value, DType from, DType to) {
    const nn::Module model;
    const Tensor target = model.register_buffer("x", Tensor::zeros({5000}, to));
    std::vector<double> values(5000);
    values.front() = -INFINITY;
    values.back() = value;
    const Tensor source = Tensor::empty({5000}, from);
    source.copy_from(values);
    model.load_state_dict({{"x", source}});
    return values_of(target).back();
  };
  EXPECT_REFUSED(ArgumentError, loaded(-1e300, DType::float64, DType::float32),
                 "\"x\" holds -1e+300, which overflows float32");
  EXPECT_REFUSED(ArgumentError, loaded(65520, DType::float32, DType::float16), "overflows float16");
  EXPECT_REFUSED(ArgumentError, loaded(1e5, DType::bfloat16, DType::float16), "overflows float16");
  EXPECT_REFUSED(ArgumentError, loaded(3.4e38, DType::float32, DType::bfloat16), "overflows");
  EXPECT_EQ(loaded(65519, DType::float32, DType::float16), 65504);
  EXPECT_EQ(loaded(3.4028235e38, DType::float64, DType::float32), 0x1.fffffep127);
  EXPECT_EQ(loaded(INFINITY, DType::float64, DType::float32), INFINITY);
  EXPECT_TRUE(std::isnan(loaded(NAN, DType::float64, DType::float32)));
}

TEST(Module, LoadingPointsOutAWrappersPrefix) {
  const auto error_for = [](const std::vector<std::string>& path, const std::string& saved) {
    const nn::Module model;
    nn::Module inner = model;
    for (const std::string& name : path) inner = inner.register_module(name, nn::Module());
    inner.register_buffer("w", Tensor::zeros({1}));
    try {
      model.load_state_dict({{saved, Tensor::ones({1})}});
    } catch (const ArgumentError& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  const auto hint = testing::HasSubstr("only by a wrapper's prefix");
  EXPECT_THAT(error_for({"fc"}, "module.fc.w"),
              testing::HasSubstr("\"module.fc.w\" differs from the model's \"fc.w\""));
  EXPECT_THAT(error_for({"module", "fc"}, "fc.w"), hint);
  EXPECT_THAT(error_for({"fc"}, "_orig_mod.module.fc._orig_mod.w"), hint);
  EXPECT_THAT(error_for({"module"}, "_orig_mod.w"), hint);
  EXPECT_THAT(error_for({"fc"}, "submodule.fc.w"), testing::Not(hint));
  EXPECT_THAT(error_for({"fc"}, "module.fc.v"), testing::Not(hint));
  EXPECT_EQ(error_for({"module"}, "module.w"), "");
}

TEST(Module, LoadingCanSwapTheModelsOwnTensors) {
  const nn::LayerNorm norm(1);
  norm.load_state_dict({{"weight", norm.parameter("bias")}, {"bias", norm.parameter("weight")}});
  EXPECT_EQ(values_of(concatenate(norm.parameters())), (Values{0, 1}));
}

TEST(Module, ABadLoadListsEveryProblemAndChangesNothing) {
  const nn::BatchNorm1d norm(2);
  const Tensor sevens = Tensor::full({2}, 7);
  const NamedTensors state{{"weight", sevens},
                           {"weight", sevens},
                           {"bias", Tensor::ones({3})},
                           {"running_var", Tensor::arange(2)},
                           {"extra", sevens}};
  for (const char* text :
       {"\"weight\" is given twice", "\"bias\" is float32[3], but the model has float32[2]",
        "\"running_var\" is int64[2]", "\"extra\" is not in", "\"running_mean\" is missing"}) {
    EXPECT_REFUSED(ArgumentError, norm.load_state_dict(state), text);
  }
  EXPECT_EQ(values_of(norm.parameter("weight")), (Values{1, 1}));
}

TEST(Module, ToConvertsHandlesAndGradientsButNotCounters) {
  const nn::BatchNorm1d norm(2);
  const Tensor bias = norm.parameter("bias");
  sum(norm(Tensor::randn({3, 2}))).backward();
  const Tensor stale = sum(bias);
  norm.to(DType::float64);
  EXPECT_TRUE(is_near(bias.grad(), Tensor::from({3., 3.})));
  EXPECT_EQ(norm.buffer("running_var").dtype(), DType::float64);
  EXPECT_EQ(norm.buffer("num_batches_tracked").dtype(), DType::int64);
  EXPECT_REFUSED(StateError, stale.backward(), "changed from float32 to float64[2]");
}

TEST(Module, ToRefusesAValueThatWouldOverflow) {
  const nn::Linear layer(2, 1);
  layer.to(DType::float64);
  layer.bias().fill(1e300);
  EXPECT_REFUSED(ArgumentError, layer.to(DType::float32), "\"bias\"");
  EXPECT_EQ(layer.weight().dtype(), DType::float64);
}

TEST(Module, ToRefusesParametersWhoseGradientsAreHooked) {
  struct Hook : autograd::LeafHook {
    Tensor destination(const Tensor& /*leaf*/) override { return {}; }
    void accept(const Tensor& /*leaf*/, const Gradient& /*gradient*/) override {}
  };
  const nn::Linear layer(2, 2);
  const auto hook = std::make_shared<Hook>();
  autograd::set_leaf_hook(layer.bias(), hook);
  EXPECT_REFUSED(StateError, layer.to(DType::float64), "a hook has the gradient of \"bias\"");
  EXPECT_EQ(layer.weight().dtype(), DType::float32);
}

TEST(Module, FrozenParametersGetNoGradient) {
  const nn::Linear layer(2, 2);
  layer.weight().set_requires_grad(false);
  sum(layer(Tensor::ones({2}))).backward();
  EXPECT_FALSE(layer.weight().grad().defined());
  EXPECT_EQ(values_of(layer.bias().grad()), (Values{1, 1}));
}

TEST(Module, RefusesBadArguments) {
  const Tied model;
  const Tensor value = Tensor::ones({1});
  EXPECT_REFUSED(ArgumentError, model.register_buffer("a.b", value), "no dot");
  EXPECT_REFUSED(ArgumentError, model.register_buffer("head", value), "another kind");
  EXPECT_REFUSED(ArgumentError, model.register_parameter("p", Tensor::arange(2)), "not int64");
  EXPECT_REFUSED(ArgumentError, model.register_parameter("p", model.scale * 2), "not a leaf");
  EXPECT_REFUSED(ArgumentError, model.head.register_module("up", model), "contain itself");
  EXPECT_REFUSED(ArgumentError, model.parameter("scales"), "it has \"scale\"");
  EXPECT_REFUSED(ArgumentError, model.to(DType::float16), "not float16");
}

}  // namespace
}  // namespace cohort::test
