#include <cohort/autograd/grad_mode.hpp>

#include "surrogate/model/model_kinds.hpp"
#include "surrogate/prediction/engine.hpp"

namespace cohort::detail::surrogate {
namespace {

class ModelEngine final : public PredictionEngine {
 public:
  ModelEngine(const SurrogateConfig& config, Scalers scalers, const Snapshot& snapshot)
      : scalers_(std::move(scalers)), model_(make_model(config, snapshot.file)) {
    description = config.description;
    info = {description.kind, "this kind of model runs through its own forward function"};
    model_->module().load_state_dict(snapshot.weights);
    // With frozen parameters, a backward pass writes nothing that threads share.
    for (const Tensor& parameter : model_->module().parameters())
      parameter.set_requires_grad(false);
  }

  void run(const Query& query, std::size_t /*slot*/) const override {
    const std::vector<Tensor> inputs = scalers_.model_inputs(query.inputs);
    if (query.input_gradients == nullptr) {
      const NoGrad no_grad;
      return scalers_.write_outputs(run_model(query.operation, *model_, description, inputs),
                                    query.outputs);
    }
    const WithGrad with_grad;
    for (const Tensor& input : inputs) input.set_requires_grad();
    const std::vector<Tensor> outputs = run_model(query.operation, *model_, description, inputs);
    const Tensor total = scalers_.contract(outputs, *query.output_gradients);
    if (total.requires_grad()) total.backward();
    scalers_.write_outputs(outputs, query.outputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Tensor gradient = inputs[i].grad();
      scalers_.inputs[i].gradient_from_model(
          gradient.defined() ? gradient : Tensor::zeros(inputs[i].shape()),
          query.input_gradients->all()[i]);
    }
  }

 private:
  Scalers scalers_;
  std::unique_ptr<surrogate::Model> model_;
};

}  // namespace

std::unique_ptr<PredictionEngine> make_model_engine(const SurrogateConfig& config,
                                                    const Scalers& scalers,
                                                    const Snapshot& snapshot) {
  return std::make_unique<ModelEngine>(config, scalers, snapshot);
}

}  // namespace cohort::detail::surrogate
