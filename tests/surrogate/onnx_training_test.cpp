#include "surrogate/model/native_model.hpp"
#include "surrogate/trainers.hpp"

namespace cohort::test {
namespace {

/// Its inputs are in the other order than the description's.
const char* const residual_file = FIXTURE_DIRECTORY "/surrogate/residual.onnx";

std::string naming(const std::string& file) {
  return described(fmt::format(R"("dtype": "float64", "model": {{"file": "{}"}})", file));
}

TEST(OnnxTraining, IsTheSameOnAnyRanksAndResumesAndPublishes) {
  Trainer trainer = Trainer::from_json(world(), naming(residual_file));
  const Group single = alone();
  Trainer reference = Trainer::from_json(single, naming(residual_file));
  train_for(trainer, 2);
  train_for(reference, 4, single);

  const SharedDirectory directory;
  trainer.save(directory / "save");
  Trainer resumed = Trainer::from_json(world(), naming(residual_file));
  resumed.load(directory / "save");
  train_for(resumed, 2);
  EXPECT_TRUE(is_near(answers_of(resumed), answers_of(reference), 1e-9));
  EXPECT_TRUE(is_near(answers_of(Predictor(directory / "save")), answers_of(trainer)));

  Predictor predictor(resumed);
  world().rank() == 0 ? trainer.publish(world(), 0) : predictor.receive(world(), 0);
  if (world().rank() == 0) predictor.update(trainer);
  EXPECT_TRUE(is_near(answers_of(predictor), answers_of(trainer)));
  EXPECT_EQ(predictor.engine().name, "native");

  if (world().rank() == 0) resumed.export_onnx(directory / "out.onnx");
  barrier(world());
  predictor.load(directory / "out.onnx");
  EXPECT_TRUE(is_near(answers_of(predictor), answers_of(resumed)));
  Trainer other = Trainer::from_json(world(), naming(directory / "out.onnx"));
  EXPECT_REFUSED(Error, other.load(directory / "save"), "another ONNX file");
}

TEST(OnnxTraining, RefusesFieldsThatAreNotTheModels) {
  const std::string text = fmt::format(R"({{"model": {{"file": "{}"}},
      "inputs": [{{"name": "p"}}, {{"name": "t", "shape": [3, 2]}}],
      "outputs": [{{"name": "q", "shape": 4}}, {{"name": "rain"}}]}})",
                                       residual_file);
  EXPECT_REFUSED(ArgumentError, Trainer::from_json(world(), text),
                 "input 't' has the shape [2, 3]");
}

TEST(OnnxTraining, ExportsNothingBeforeTheStatisticsAreFitted) {
  const SharedDirectory directory;
  const Trainer trainer = Trainer::from_json(world(), described());
  EXPECT_REFUSED(StateError, trainer.export_onnx(directory / "a.onnx"), "has seen no samples");
}

TEST(Packing, RefusesAValueThatOverflows) {
  const auto config = detail::surrogate::parse_config("", R"({"inputs": [{"name": "x"}],
      "outputs": [{"name": "y"}], "model": {"hidden": []}})");
  detail::surrogate::Snapshot snapshot;
  snapshot.weights = {{"0.weight", Tensor::ones({1, 1}, DType::float64)},
                      {"0.bias", Tensor::ones({1}, DType::float64)}};
  EXPECT_NO_THROW(trained_graph(config, snapshot));
  snapshot.weights[1].tensor.fill(1e300);
  EXPECT_THROW(trained_graph(config, snapshot), ArgumentError);
}

}  // namespace
}  // namespace cohort::test
