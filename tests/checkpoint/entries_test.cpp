// What each kind of entry does, on the same ranks and on others, and when it does not fit.

#include <fstream>
#include <numeric>

#include <cohort/data_parallel/distributed_sampler.hpp>
#include <cohort/data_parallel/sharded_optimizer.hpp>
#include <cohort/data_parallel/sync_params.hpp>
#include <cohort/model_parallel/model_parallel.hpp>
#include <cohort/nn/nn.hpp>
#include <cohort/optim/optim.hpp>

#include "checkpoint/function_entry.hpp"
#include "checkpoint/manifest.hpp"
#include "checkpoint/scratch.hpp"

namespace cohort::test {
namespace {

/// A block of an array that is spread over the ranks.
struct Field {
  Field(const Group& group, std::int64_t size)
      : size(size),
        first(size / group.size() * group.rank()),
        values(group.rank() + 1 == group.size() ? size - first : size / group.size()) {}

  std::int64_t size;
  std::int64_t first;
  std::vector<double> values;
};

class FieldEntry final : public Checkpointable {
 public:
  explicit FieldEntry(Field& field) : field_(&field) {}
  void save(StateWriter& out) const override {
    out.put_slice("u", {field_->size}, field_->first, Tensor::from(field_->values));
  }
  void load(StateReader& in) override {
    const Tensor block = in.get_slice("u", field_->first, std::ssize(field_->values));
    in.on_commit([this, block] { field_->values = values_of(block); });
  }
  bool loads_slice_of(std::string_view /*key*/) const override { return true; }

 private:
  Field* field_;
};

}  // namespace
}  // namespace cohort::test

template <>
struct cohort::CheckpointAdapter<cohort::test::Field> {
  static auto entry(test::Field& field) { return std::make_shared<test::FieldEntry>(field); }
};

namespace cohort::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

using Entries = WithDirectory;

TEST_F(Entries, ArraysAndObjectsComeBack) {
  std::int64_t step = 7;
  std::vector<float> growing;
  double matrix[2][3] = {{1, 2, 3}, {4, 5, 6}};
  std::vector<std::complex<double>> wave(100'000, {1, -2});
  std::vector<float> empty;
  std::map<int, std::string> notes{{me(), std::string(me(), 'x')}};
  Checkpointer checkpoints(world(), directory);
  checkpoints.add_array("step", step);
  checkpoints.add_array("growing", growing, StateScope::per_rank);
  checkpoints.add_array("column", View(&matrix[0][1], {2}, {3}));
  checkpoints.add_array("wave", wave);
  checkpoints.add_array("empty", empty);
  checkpoints.add_object("notes", notes, StateScope::per_rank);
  growing.assign(me(), 1.5F);
  checkpoints.save("a");

  step = 0;
  growing.assign(me(), 0);
  matrix[1][0] = matrix[1][1] = 0;
  wave.back() = 0;
  notes.clear();
  checkpoints.load("a");
  EXPECT_EQ(step, 7);
  EXPECT_EQ(growing, std::vector<float>(me(), 1.5F));
  EXPECT_THAT(matrix[1], testing::ElementsAre(0, 5, 6));
  EXPECT_EQ(wave.back(), std::complex<double>(1, -2));
  EXPECT_EQ(notes, (std::map<int, std::string>{{me(), std::string(me(), 'x')}}));
}

TEST_F(Entries, FloatWidthsConvert) {
  const nn::Linear wide(3, 2, {.dtype = DType::float64});
  std::vector<BFloat16> half{BFloat16(1.5F)};
  Checkpointer saving(world(), directory);
  saving.add("model", wide);
  saving.add_array("x", half);
  saving.save("a");

  const nn::Linear narrow(3, 2);
  std::vector<double> full(1);
  Checkpointer loading(world(), directory);
  loading.add("model", narrow);
  loading.add_array("x", full);
  loading.load("a");
  EXPECT_EQ(narrow.weight().to_vector<float>(), wide.weight().to_vector<float>());
  EXPECT_EQ(full[0], 1.5);
}

TEST_F(Entries, AValueThatOverflowsIsRefusedAndNothingChanges) {
  const auto job = [&](DType dtype, const std::string& entry) {
    const nn::Linear model(40, 1, {.dtype = dtype});
    const DistributedDataParallel ddp(world(), model);
    ShardedOptimizer optimizer(ddp, optim::SgdOptions{.lr = 1, .momentum = 0.5});
    const Tensor array = Tensor::zeros({2}, dtype);
    Checkpointer checkpoints(world(), directory);
    if (entry.empty() || entry == "model") checkpoints.add("model", ddp);
    if (entry.empty() || entry == "optimizer") checkpoints.add("optimizer", optimizer);
    if (entry.empty() || entry == "view") checkpoints.add_array("view", array.mutable_view());
    if (entry.empty()) {
      sum(ddp(Tensor::full({1, 40}, 1e300, dtype))).backward();
      optimizer.step();
      array.fill(1e300);
      checkpoints.save("a");
      return;
    }
    EXPECT_REFUSED(Error, checkpoints.load("a"), "e+300, which overflows float32");
    EXPECT_EQ(values_of(array), (Values{0, 0}));
  };
  job(DType::float64, "");
  for (const char* entry : {"model", "optimizer", "view"}) job(DType::float32, entry);
}

TEST_F(Entries, ATieLoadsOneValueUnderEitherName) {
  const nn::Linear first(2, 2);
  const nn::Linear second(2, 2);
  const nn::Sequential model(first, second);
  sync_params(world(), model, 0);
  Checkpointer whole(world(), directory);
  whole.add("model", model);
  Checkpointer parts(world(), directory);
  parts.add("first", first);
  parts.add("second", second);
  whole.save("whole");
  parts.save("parts");
  second.weight().copy_from(first.weight());
  whole.save("equal");

  const Values saved = values_of(first.weight());
  second.register_parameter("weight", first.weight());
  whole.save("tied");
  first.weight().fill(7);
  EXPECT_REFUSED(ArgumentError, whole.load("whole"),
                 "'model/0.weight' and 'model/1.weight' are tied now");
  EXPECT_REFUSED(ArgumentError, parts.load("parts"), "'first/weight' and 'second/weight' are tied");
  EXPECT_THAT(values_of(first.weight()), testing::Each(7));
  whole.load("equal");
  EXPECT_EQ(values_of(first.weight()), saved);

  const nn::Module reversed;
  reversed.register_module("1", second);
  reversed.register_module("0", first);
  first.weight().fill(7);
  Checkpointer loading(world(), directory);
  loading.add("model", reversed);
  loading.load("tied");
  EXPECT_EQ(values_of(first.weight()), saved);
}

TEST_F(Entries, WhatDifferedIsNotReplicatedOnOtherRanksExceptBatchStatistics) {
  REQUIRE_RANKS(3);
  // Only the last rank that saves differs from the first, and only in one entry at a time.
  for (const std::string unlike : {"array", "object", "model/weight", "solver/running_mean", ""}) {
    const auto job = [&](int ranks, bool saves) {
      as_job_of(ranks, [&](const Group& group) {
        const auto value = [&](const std::string& name) {
          return !saves ? -1 : name == unlike && me() + 1 == ranks ? 1 : 0;
        };
        int array = value("array");
        std::vector<int> object{value("object")};
        const nn::BatchNorm1d model(1);
        model.parameter("weight").fill(value("model/weight"));
        const Tensor mean = Tensor::full({1}, value("solver/running_mean"));
        model.buffer("running_mean").fill(saves ? 5 + me() : -1);
        Checkpointer checkpoints(group, directory);
        checkpoints.add_array("array", array);
        checkpoints.add_object("object", object);
        checkpoints.add("model", model);
        checkpoints.add("solver", detail::checkpoint::make_entry(
                                      [&](StateWriter& out) { out.put("running_mean", mean); },
                                      [&](StateReader& in) {
                                        in.restore({{"running_mean", mean}});
                                      }));
        if (saves) {
          checkpoints.save("a");
        } else if (unlike.empty()) {
          checkpoints.load("a");
          EXPECT_EQ(model.buffer("running_mean").item(), 5);
        } else {
          EXPECT_THAT(thrown_by<ArgumentError>([&] { checkpoints.load("a"); }),
                      AllOf(HasSubstr("'" + unlike + "' differed between ranks 0 and 2"),
                            HasSubstr("Load it on 3 ranks"), HasSubstr("StateScope::per_rank")));
          EXPECT_EQ(array, -1);
          checkpoints.load("a", {.skip = {unlike.substr(0, unlike.find('/'))}});
        }
      });
    };
    job(3, true);
    for (const int ranks : {1, 2, 6}) {
      if (ranks <= world().size()) job(ranks, false);
    }
  }
}

TEST_F(Entries, OfAModelsBuffersOnlyBatchStatisticsMayDiffer) {
  REQUIRE_RANKS(3);
  for (const std::string name : {"running_mean", "moving_mean", "block"}) {
    const auto job = [&](int ranks, StateScope scope, int expected) {
      as_job_of(ranks, [&](const Group& group) {
        const nn::Module model;
        model.register_buffer(name, Tensor::full({1}, ranks == 3 ? 5 + me() : -1));
        Checkpointer checkpoints(group, directory);
        checkpoints.add("model", model, scope);
        if (ranks == 3) {
          checkpoints.save("a");
        } else if (expected < 0) {
          EXPECT_REFUSED(ArgumentError, checkpoints.load("a"), "'model/block' differed between");
        } else {
          checkpoints.load("a");
        }
        EXPECT_EQ(model.buffer(name).item(), expected);
      });
    };
    job(3, StateScope::replicated, 5 + me());
    job(2, StateScope::replicated, name == "block" ? -1 : 5);
    job(2, StateScope::per_rank, 5 + me());
  }
}

TEST_F(Entries, OnOtherRanksEachGetsWhatItsNumberSaved) {
  REQUIRE_RANKS(3);
  const auto job = [&](int ranks, bool saves) {
    as_job_of(ranks, [&](const Group& group) {
      std::string own = saves ? "from " + std::to_string(me()) : "new";
      int drifted = saves ? 10 + me() : 0;
      Generator shared(1);
      Generator separate(1, me());
      Checkpointer checkpoints(group, directory);
      checkpoints.add_object("own", own, StateScope::per_rank);
      checkpoints.add_array("drifted", drifted,
                            ranks == 2 ? StateScope::replicated : StateScope::per_rank);
      checkpoints.add("shared", shared);
      checkpoints.add("separate", separate);
      if (saves) {
        shared.advance(5);
        separate.advance(9);
        checkpoints.save("a");
        return;
      }
      EXPECT_EQ(checkpoints.load("a").ranks, 2);
      EXPECT_EQ(own, me() < 2 ? "from " + std::to_string(me()) : "new");
      EXPECT_EQ(drifted, me() < 2 ? 10 + me() : 0);
      EXPECT_EQ(shared.state(), (Generator::State{1, 0, 5}));
      EXPECT_EQ(separate.state(), (Generator::State{1, static_cast<std::uint64_t>(me()), 9}));
    });
  };
  job(2, true);
  job(2, false);
  const std::string on_more = warnings_of([&] { job(3, false); });
  const std::string on_fewer = warnings_of([&] { job(1, false); });
  if (me() == 0) {
    EXPECT_THAT(on_more, AllOf(HasSubstr("'own' is left as it was on rank 2"),
                               HasSubstr("'drifted' is left as it was on rank 2"),
                               testing::Not(HasSubstr("'separate'"))));
    EXPECT_THAT(on_fewer, AllOf(HasSubstr("'own' from 2 ranks, and only 1 loaded it"),
                                HasSubstr("'drifted' from 2 ranks, and only 1 loaded it")));
  }

  std::string own;
  Checkpointer on_new_ranks(world(), directory);
  if (me() >= 2) on_new_ranks.add_object("own", own, StateScope::per_rank);
  EXPECT_REFUSED(Error, on_new_ranks.load("a"), "none of those has added it now");

  const CheckpointReader reader(directory / "a");
  EXPECT_EQ(reader.object<std::string>("own", 1), "from 1");
  EXPECT_EQ(reader.array("drifted", 1).item<int>(), 11);
  EXPECT_REFUSED(ArgumentError, reader.object<std::string>("own", 2), "by ranks 0 to 1");
  EXPECT_REFUSED(DecodeError, reader.object<int>("own"), "entry 'own'");
  EXPECT_REFUSED(DecodeError, reader.object<int>("drifted"), "not an object");
}

TEST_F(Entries, ATensorVariableThatWasAssignedAnotherIsRefused) {
  Tensor u = Tensor::ones({3});
  Checkpointer checkpoints(world(), directory);
  checkpoints.add_array("u", u);
  u.copy_from(u + 1);
  checkpoints.save("a");
  u = u + 1;
  EXPECT_REFUSED(StateError, checkpoints.save("b"), "has been assigned another");
  EXPECT_REFUSED(StateError, checkpoints.load("a"), "has been assigned another");
}

TEST_F(Entries, ReplicatedArraysAreSpreadOverTheShardsOnce) {
  const std::int64_t count = 300'001 * world().size();
  const Tensor large = Tensor::arange(count);
  Checkpointer checkpoints(world(), directory);
  checkpoints.add_array("large", large);
  checkpoints.save("a");
  EXPECT_NEAR(fs::file_size(shard("a", me())), 8 * 300'001, 2000);
  const fs::path folder = directory / "a";
  const auto manifest =
      detail::checkpoint::parse_manifest(folder, detail::checkpoint::read_manifest_text(folder));
  EXPECT_LE(manifest.tensors.at("large").runs.size(), 2);

  large.fill(0);
  checkpoints.load("a");
  EXPECT_EQ(sum(abs(Tensor::from(values_of(large)) - Tensor::arange(count, DType::float64))).item(),
            0);
}

TEST_F(Entries, SlicesLoadUnderAnotherSplit) {
  Field field(world(), 100'003);
  std::iota(field.values.begin(), field.values.end(), field.first);
  Checkpointer saving(world(), directory);
  saving.add("field", field);
  saving.save("a");
  as_job_of(std::max(1, last_rank()), [&](const Group& group) {
    Field other(group, field.size);
    Checkpointer loading(group, directory);
    loading.add("field", other);
    loading.load("a");
    Values expected(other.values.size());
    std::iota(expected.begin(), expected.end(), other.first);
    EXPECT_EQ(other.values, expected);
  });

  if (me() == 0) field.values.pop_back();
  EXPECT_REFUSED(Error, saving.save("b"), "must cover it exactly once");
  EXPECT_EQ(names_in(directory), (std::set<std::string>{".cohort-lock", "a"}));
}

TEST_F(Entries, AnotherModelIsRefusedAndNothingChanges) {
  const nn::Sequential saved(nn::Linear(3, 2), nn::Linear(2, 2));
  Checkpointer saving(world(), directory);
  saving.add("model", saved);
  saving.save("a");

  const nn::Sequential other(nn::Linear(3, 2), nn::Linear(2, 5, {.bias = false}), nn::Linear(5, 1));
  const Values before = values_of(other.parameters()[0]);
  const Generator::State random = default_generator().state();
  Checkpointer loading(world(), directory);
  loading.add("model", other);
  EXPECT_THAT(thrown_by<ArgumentError>([&] { loading.load("a"); }),
              AllOf(HasSubstr(directory / "a" / "manifest.json"),
                    HasSubstr("'1.weight' was saved as float32[2, 2], but is float32[5, 2] now"),
                    HasSubstr("'1.bias' was saved, but"), HasSubstr("'2.bias' was not saved")));
  EXPECT_EQ(values_of(other.parameters()[0]), before);
  EXPECT_EQ(default_generator().state(), random);
}

TEST_F(Entries, AMisfitOnOneRankChangesNothingOnAny) {
  int step = 1;
  std::vector<int> own(2);
  Checkpointer checkpoints(world(), directory);
  checkpoints.add_array("step", step);
  checkpoints.add_array("own", own, StateScope::per_rank);
  checkpoints.save("a");
  step = 2;
  int later = 3;
  if (me() == last_rank()) own.push_back(0);
  EXPECT_REFUSED(Error, checkpoints.load("a"), "was saved as int32[2], but is int32[3] now");
  checkpoints.add_array("later", later);
  EXPECT_REFUSED(ArgumentError, checkpoints.load("a"), "has no entry 'later'");
  EXPECT_EQ(step, 2);
  checkpoints.load("a", {.skip = {"own", "later"}});
  EXPECT_EQ(step, 1);
}

TEST_F(Entries, ATensorThatCannotBeWrittenIsRefusedBeforeAnyChange) {
  int step = 1;
  float value = 2;
  Checkpointer checkpoints(world(), directory);
  checkpoints.add_array("step", step);
  checkpoints.add_array("repeated", Tensor::wrap(View(&value, {3}, {0})));
  checkpoints.save("a");
  step = 2;
  EXPECT_REFUSED(ArgumentError, checkpoints.load("a"), "overlap one another");
  EXPECT_EQ(step, 2);
}

TEST_F(Entries, AChangeThatThrowsIsReportedAsSuchAndKeepsTheRanksInStep) {
  const auto load = [](StateReader& in) {
    in.on_commit([] {
      if (me() == last_rank()) throw IoError("no luck");
    });
    in.on_commit([] { barrier(world()); });
  };
  Checkpointer checkpoints(world(), directory);
  checkpoints.add("faulty", detail::checkpoint::make_entry([](StateWriter& /*out*/) {}, load));
  checkpoints.save("a");
  const auto attempt = [&] { checkpoints.load("a"); };
  EXPECT_THAT(
      me() == last_rank() ? thrown_by<StateError>(attempt) : thrown_by<RemoteError>(attempt),
      HasSubstr("only partly loaded: no luck"));
}

TEST_F(Entries, ABucketPlanThatCannotBeResumedGetsAWarning) {
  const auto job = [&](bool saves, bool warms_up) {
    const nn::Linear model(4, 3);
    const DistributedDataParallel ddp(world(), model);
    for (int pass = 0; warms_up && pass < 2; ++pass) {
      sum(ddp(Tensor::ones({1, 4}))).backward();
      model.zero_grad();
    }
    const ShardedOptimizer optimizer(ddp, optim::AdamOptions{});
    Checkpointer checkpoints(world(), directory);
    checkpoints.add("model", ddp);
    testing::internal::CaptureStderr();
    saves ? checkpoints.save("a") : checkpoints.load("a");
    return testing::internal::GetCapturedStderr().find("bucket plan") != std::string::npos;
  };
  job(true, true);
  EXPECT_FALSE(job(false, true));
  EXPECT_EQ(job(false, false), me() == 0);
}

TEST_F(Entries, ANewHeadIsRefusedWithTheRemedy) {
  const auto only = [&](const auto& model) {
    Checkpointer checkpoints(world(), directory);
    checkpoints.add("model", model);
    return checkpoints;
  };
  only(nn::Linear(4, 3)).save("a");
  EXPECT_REFUSED(ArgumentError, only(nn::Linear(4, 2)).load("a"), "CheckpointReader::tensors");
}

TEST_F(Entries, AnotherOptimizerIsRefused) {
  const nn::Linear model(40, 3);
  const DistributedDataParallel ddp(world(), model);
  optim::Sgd sgd(model.parameters(), {.momentum = 0.9});
  sum(ddp(Tensor::ones({1, 40}))).backward();
  sgd.step();
  const auto only = [&](auto& optimizer) {
    Checkpointer checkpoints(world(), directory);
    checkpoints.add("optimizer", optimizer);
    return checkpoints;
  };
  only(sgd).save("a");

  optim::Sgd fewer({model.weight()}, {.momentum = 0.9});
  EXPECT_REFUSED(ArgumentError, only(fewer).load("a"), "had 2 parameters, and has 1 now");
  EXPECT_REFUSED(ArgumentError, only(fewer).load("a"), "LoadOptions::skip");
  optim::Adam adam(model.parameters());
  EXPECT_REFUSED(ArgumentError, only(adam).load("a"), "'state.0.exp_avg' is missing");
  ShardedOptimizer sharded(ddp, optim::AdamOptions{});
  const std::string message = thrown_by<Error>([&] { only(sharded).load("a"); });
  EXPECT_THAT(message, HasSubstr(me() == 0 ? "'state.0.exp_avg' is missing" : "exp_avg"));
}

TEST_F(Entries, EachRankMayRestoreItsOwnPlaceInASampler) {
  const Group group = world().duplicate();
  DistributedSampler sampler(group, 50, {.batch_size = 10});
  for (int step = 0; step < 3 * me(); ++step) sampler.advance();
  Checkpointer checkpoints(world(), directory);
  checkpoints.add("sampler", sampler, StateScope::per_rank);
  checkpoints.save("a");
  sampler.set_epoch(100);
  checkpoints.load("a");
  EXPECT_EQ(5 * sampler.epoch() + sampler.position(), 3 * me());
}

TEST_F(Entries, ASamplerNeedsTheSameDataButNotTheSameBatches) {
  const auto load_into = [&](DistributedSampler sampler) {
    Checkpointer checkpoints(world(), directory);
    checkpoints.add("sampler", sampler);
    checkpoints.load("a");
    sampler.set_epoch(sampler.epoch());
    return std::pair(sampler.epoch(), sampler.position());
  };
  DistributedSampler sampler(world(), 50, {.batch_size = 10});
  for (int step = 0; step < 7; ++step) sampler.advance();
  EXPECT_REFUSED(ArgumentError, sampler.set_position(5), "no step 5 in an epoch of 5");
  Checkpointer checkpoints(world(), directory);
  checkpoints.add("sampler", sampler);
  checkpoints.save("a");
  EXPECT_THAT(load_into({world(), 50, {.batch_size = 5}}), testing::Pair(1, 4));
  EXPECT_REFUSED(ArgumentError, load_into({world(), 50, {.batch_size = 7}}), "20 samples");
  EXPECT_REFUSED(ArgumentError, load_into({world(), 50, {.batch_size = 10, .seed = 1}}),
                 "had 50 samples shuffled by seed 0");
}

TEST_F(Entries, ASamplerEndsItsEpochInTheOrderThatItWasSavedIn) {
  constexpr std::int64_t count = 70'000;
  const Group alone = world().split(world().rank());
  const auto make = [&] {
    return DistributedSampler(alone, count, {.batch_size = 10'000, .seed = 3});
  };
  const auto batch_of = [](const DistributedSampler& sampler) {
    return std::vector(sampler.batch().begin(), sampler.batch().end());
  };
  // What the first release saved in step 4 of epoch 0, and the order that it had.
  Checkpointer released(world(), directory);
  released.add("sampler", detail::checkpoint::make_entry(
                              [&](StateWriter& out) {
                                out.put("epoch", Tensor::from(std::int64_t{0}));
                                out.put("samples_used", Tensor::from(std::int64_t{40'000}));
                                out.put("sample_count", Tensor::from(std::int64_t{count}));
                                out.put("shuffle", Tensor::from(true));
                                out.put("seed", Tensor::from(std::uint64_t{3}));
                              },
                              {}));
  released.save("at-4");
  Generator generator(3, 1);
  const std::vector<std::int64_t> order = random_permutation(count, generator);

  // Each step is a job of its own, which saves for the next.
  DistributedSampler uninterrupted = make();
  uninterrupted.set_epoch(1);
  for (int step = 4; step < 9; ++step) {
    DistributedSampler sampler = make();
    Checkpointer checkpoints(world(), directory);
    checkpoints.add("sampler", sampler);
    checkpoints.load("at-" + std::to_string(step));
    if (step < 7) {
      const auto first = order.begin() + step * 10'000;
      EXPECT_TRUE(batch_of(sampler) == std::vector(first, first + 10'000)) << step;
    } else {
      EXPECT_TRUE(batch_of(sampler) == batch_of(uninterrupted)) << step;
      uninterrupted.advance();
    }
    sampler.advance();
    checkpoints.save("at-" + std::to_string(step + 1));
  }
}

TEST_F(Entries, AWrappersPrefixIsPointedOut) {
  const nn::Linear layer(2, 2);
  const nn::Module wrapper;
  wrapper.register_module("_orig_mod", layer);
  Checkpointer saving(world(), directory);
  saving.add("model", wrapper);
  saving.save("a");
  Checkpointer loading(world(), directory);
  loading.add("model", layer);
  EXPECT_REFUSED(ArgumentError, loading.load("a"),
                 "\"_orig_mod.weight\" differs from the model's \"weight\"");
}

TEST_F(Entries, AGitLfsPointerIsCalledWhatItIs) {
  Checkpointer checkpoints(world(), directory);
  checkpoints.add("model", nn::Linear(2, 2));
  for (const std::string extension : {".safetensors", ".json"}) {
    const std::string tag = extension.substr(1);
    checkpoints.save(tag);
    if (me() == 0) {
      for (const auto& file : std::filesystem::directory_iterator(directory / tag)) {
        if (file.path().extension() == extension)
          std::ofstream(file.path()) << "version https://git-lfs.github.com/spec/v1\n";
      }
    }
    barrier(world());
    EXPECT_THAT(thrown_by<Error>([&] { checkpoints.load(tag); }),
                testing::HasSubstr("it is a Git LFS pointer"));
  }
}

TEST_F(Entries, ADistributedOptimizerResumesUnderAnotherPlacement) {
  constexpr rpc::Function<Tensor(Tensor)> make{"make"};
  rpc::Agent agent(world());
  enable_model_parallel(agent);
  agent.define(make, [](const Tensor& values) { return values.detach().set_requires_grad(); });
  agent.start();
  const auto place = [&](double value, int first) {
    DistributedOptimizer::Parameters parameters;
    for (int i = 0; i < 3; ++i) {
      parameters.push_back(
          agent.remote((first + i) % world().size(), make, Tensor::full({2, i + 1}, value + i)));
    }
    return parameters;
  };
  const auto train = [&](DistributedOptimizer& optimizer) {
    Values all;
    for (const auto& parameter : optimizer.parameters()) {
      const AutogradContext context(agent);
      context.backward(sum(exp(parameter.to_here())));
      optimizer.step(context);
    }
    for (const auto& parameter : optimizer.parameters())
      all.push_back(values_of(parameter.to_here())[0]);
    return all;
  };

  Values expected;
  std::optional<DistributedOptimizer> optimizer;
  Checkpointer saving(world(), directory);
  if (me() == last_rank()) {
    optimizer.emplace(agent, place(1, 0), optim::AdamOptions{.lr = 0.1});
    train(*optimizer);
    saving.add("optimizer", *optimizer);
    saving.add("frozen", place(7, 0));
  }
  saving.save("a");
  if (optimizer) expected = train(*optimizer);
  broadcast_object(world(), expected, last_rank());

  // The owners only serve.
  as_job_of(1, [&](const Group& driver) {
    DistributedOptimizer other(agent, place(-1, 1), optim::SgdOptions{.momentum = 0.9});
    Checkpointer refusing(driver, directory);
    refusing.add("optimizer", other);
    EXPECT_REFUSED(Error, refusing.load("a"), "momentum_buffer' is missing");
    EXPECT_EQ(values_of(other.parameters()[0].to_here())[0], -1);

    DistributedOptimizer resumed(agent, place(-1, 1), optim::AdamOptions{});
    const auto frozen = place(0, 2);
    Checkpointer loading(driver, directory);
    loading.add("optimizer", resumed);
    loading.add("frozen", frozen);
    loading.load("a");
    EXPECT_EQ(train(resumed), expected);
    EXPECT_EQ(values_of(frozen[2].to_here())[0], 9);
  });
  agent.shutdown();
}

TEST_F(Entries, BadArgumentsAreRefused) {
  EXPECT_REFUSED(ArgumentError, Checkpointer(world(), ""), "the path is empty");
  EXPECT_REFUSED(ArgumentError, Checkpointer(world(), directory, {.keep_last = -1}), "keep_last");
  int value = 0;
  Checkpointer checkpoints(world(), directory);
  for (const char* bad : {"", "..", "a/b", "../a", ".a", "a b", "caf\xc3\xa9"}) {
    EXPECT_REFUSED(ArgumentError, checkpoints.save(bad), "cannot be a tag");
    EXPECT_REFUSED(ArgumentError, checkpoints.remove(bad), "cannot be a tag");
    EXPECT_REFUSED(ArgumentError, checkpoints.add_array(bad, value), "cannot be an entry's name");
  }
  EXPECT_REFUSED(ArgumentError, checkpoints.add_array("default_generator", value), "already");
  EXPECT_REFUSED(Error, checkpoints.save("a", {.metadata = {{"k", "\xff"}}}), "must be UTF-8");
  EXPECT_TRUE(checkpoints.list().empty());
  checkpoints.save(std::string(128, 'x'));

  REQUIRE_RANKS(2);
  EXPECT_REFUSED(MismatchError, checkpoints.save(me() == 0 ? "a" : "b"), "save('b')");
  if (me() == 1) checkpoints.add_array("extra", value);
  EXPECT_REFUSED(MismatchError, checkpoints.save("a"), "the replicated entry 'extra'");
}

}  // namespace
}  // namespace cohort::test
