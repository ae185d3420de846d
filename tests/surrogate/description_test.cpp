#include <fstream>

#include "surrogate/model/config.hpp"
#include "surrogate/trainers.hpp"

namespace cohort::test {
namespace {

using detail::surrogate::parse_config;
using testing::HasSubstr;

std::string refusal_of(const std::string& json) {
  return thrown_by<ArgumentError>([&] { parse_config("here", json); });
}

TEST(Description, AMistakeIsReportedWithItsKey) {
  for (const auto& [more, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("optimiser": {})", "here: 'optimiser' is not a key. Did you mean 'optimizer'?"},
           {R"("optimizer": {"learning_rate": 1})",
            "'optimizer.learning_rate' is not a key. Did you mean 'lr'?"},
           {R"("optimizer": {"LR": 1})", "Did you mean 'lr'?"},
           {R"("optimizer": {"dampening": 0, "knid": "sgd"})", "Did you mean 'kind'?"},
           {R"("optimizer": {"momentum": 0.9})", "'optimizer.momentum' is not a key. The keys"},
           {R"("optimizer": {"lr": "0.1"})", R"('optimizer.lr' must be a number, not the string)"},
           {R"("optimizer": {"lr": -1})", "'optimizer.lr' must be at least 0, not -1"},
           {R"("optimizer": {"beta1": 1})", "in 'optimizer': Adam: beta1 must be"},
           {R"("optimizer": {"amsgrad": 1})", "'optimizer.amsgrad' must be true or false, not 1"},
           {R"("optimizer": {"lr": 1, "lr": 2})", "'optimizer.lr' appears twice"},
           {R"("optimizer": "adam")", "'optimizer' must be an object"},
           {R"("model": {"activation": "Tanh"})",
            R"('model.activation' cannot be "Tanh". Did you mean 'tanh'?)"},
           {R"("model": {"hidden": [8, 0]})", "'model.hidden[1]' must be an integer of at least 1"},
           {R"("model": {"hidden": [8.5]})", "'model.hidden[0]' must be an integer"},
           {R"("model": {"hidden": [4e9]})", "'model.hidden' is too large"},
           {R"("model": {"kind": "mlp"})", "Did you mean 'dense'?"},
           {R"("model": {"kind": "torchscript", "file": "a.pt"})", "with cohort::libtorch"},
           {R"("schedule": {"kind": "cosine"})", "'schedule.steps' is missing"},
           {R"("schedule": {"kind": "exponential", "gamma": 2})",
            "'schedule.gamma' must be at most"},
           {R"("seed": 18446744073709551615)", "'seed' must be an integer below 2^63"},
           {R"("max_grad_norm": 0)", "'max_grad_norm' cannot be 0"},
           {R"("dtype": null)", "'dtype' cannot be null. The choices are: float32 float64"},
           {R"("seed": 1,)", "not valid JSON: parse error at line 3"},
           {R"("seed": )" + std::string(100000, '['), "nested more than 32 deep"}}) {
    EXPECT_THAT(refusal_of(described(more)), HasSubstr(message));
  }
  for (const auto& [field, message] : std::vector<std::pair<std::string, std::string>>{
           {R"({"name": "b", "standardise": "field"})",
            "'inputs[1].standardise' is not a key. Did you mean 'standardize'?"},
           {R"({"name": "b", "standardize": true})", "are: none element channel field"},
           {R"({"shape": [2], "name": "b", "shape": 3})", "'inputs[1].shape' appears twice"},
           {R"({"name": "a"})", "'inputs[1].name' repeats the name 'a'"},
           {R"({"shape": 3})", "'inputs[1].name' is missing"},
           {R"({"name": "b", "shape": [1,1,1,1,1,1,1,1]})", "8 dimensions, but the limit is 7"},
           {R"({"name": "b", "shape": [1e9, 1e9, 1e9]})", "'inputs[1].shape' is too large"},
           {"3", "'inputs[1]' must be an object"}}) {
    EXPECT_THAT(refusal_of(R"({"inputs": [{"name": "a", "shape": [1]}, )" + field + "]}"),
                HasSubstr(message));
  }
  EXPECT_THAT(refusal_of("{}"), HasSubstr("'inputs' is missing"));
  EXPECT_THAT(refusal_of("[]"), HasSubstr("must be an object"));
  EXPECT_THAT(refusal_of(""), HasSubstr("not valid JSON"));
  EXPECT_THAT(refusal_of(std::string("\xff\xfe{\0}\0", 6)), HasSubstr("save it as UTF-8"));
}

TEST(Description, SpellingsOfTheSameThingAgree) {
  const std::string plain = parse_config("", described()).description.json;
  EXPECT_EQ(parse_config("", plain).description.json, plain);
  const std::string other = described(
      "\r\n// The defaults.\r\n"
      R"("seed": 0.0, "model": {"hidden": [64.0, 6.4e1]}, "optimizer": {"weight_decay": 0})");
  EXPECT_EQ(parse_config("", "\xef\xbb\xbf" + other + "\r\n   ").description.json, plain);
  EXPECT_NO_THROW(Trainer::from_json(world(), is_last_rank() ? other : plain));
}

TEST(Description, GivesTheSchedules) {
  const auto factors = [](const std::string& keys) {
    const optim::Schedule schedule = parse_config("", described("\"schedule\": " + keys)).schedule;
    return Tensor::from({schedule(0), schedule(1), schedule(3), schedule(4), schedule(9)});
  };
  EXPECT_TRUE(is_near(factors(R"({"warmup_steps": 4})"), Tensor::from({.25, .5, 1., 1., 1.})));
  EXPECT_TRUE(is_near(factors(R"({"kind": "cosine", "warmup_steps": 2, "steps": 2})"),
                      Tensor::from({.5, 1., .5, 0., 0.})));
  EXPECT_TRUE(is_near(factors(R"({"kind": "linear", "steps": 4, "end_factor": 0.2})"),
                      Tensor::from({1., .8, .4, .2, .2})));
  EXPECT_TRUE(
      is_near(factors(R"({"kind": "step", "step_size": 4})"), Tensor::from({1., 1., 1., .1, .01})));
  EXPECT_TRUE(is_near(factors(R"({"kind": "exponential", "gamma": 0.5})"),
                      Tensor::from({1., .5, .125, .0625, 1. / 512})));
}

TEST(Description, RanksThatDifferAreToldTheKey) {
  REQUIRE_RANKS(2);
  const std::string mine = described(is_last_rank() ? R"("optimizer": {"lr": 0.5})" : "");
  const std::string message = thrown_by<MismatchError>([&] { Trainer::from_json(world(), mine); });
  EXPECT_THAT(message, HasSubstr("optimizer.lr = 0.5"));
  EXPECT_THAT(message, HasSubstr("optimizer.lr = 0.001"));
}

TEST(Description, AFaultOnOneRankReachesAll) {
  expect_last_rank_fails<ArgumentError>("'sede' is not a key", [] {
    Trainer::from_json(world(), described(is_last_rank() ? R"("sede": 1)" : ""));
  });
  const SharedDirectory directory;
  if (world().rank() == 0) std::ofstream(directory / "a.json") << described();
  barrier(world());
  expect_last_rank_fails<IoError>("b.json': cannot open", [&] {
    Trainer::from_file(world(), directory / (is_last_rank() ? "b.json" : "a.json"));
  });
  const Trainer trainer = Trainer::from_file(world(), directory / "a.json");
  EXPECT_EQ(trainer.description().inputs.front().shape, Shape(2, 3));
}

}  // namespace
}  // namespace cohort::test
