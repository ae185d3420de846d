#pragma once

#include <memory>

#include <cohort/checkpoint/checkpointable.hpp>

namespace cohort::detail::checkpoint {

/// An entry whose `save` and `load` are function objects.
class FunctionEntry final : public Checkpointable {
 public:
  using Save = std::function<void(StateWriter&)>;
  using Load = std::function<void(StateReader&)>;
  using Sliced = std::function<bool(std::string_view)>;

  FunctionEntry(Save save, Load load, Sliced sliced = {})
      : save_(std::move(save)), load_(std::move(load)), sliced_(std::move(sliced)) {}

  void save(StateWriter& out) const override { save_(out); }
  void load(StateReader& in) override { load_(in); }
  bool loads_slice_of(std::string_view key) const override { return sliced_ && sliced_(key); }
  Arrays arrays() const override { return list_arrays ? list_arrays() : Arrays(); }

  std::function<Arrays()> list_arrays;
  /// Set for a model.
  std::function<std::vector<std::string>()> buffer_names;
  /// Set for a model under data parallelism: the names in its present bucket plan.
  std::function<std::vector<std::string>()> gradient_names;

 private:
  Save save_;
  Load load_;
  Sliced sliced_;
};

inline std::shared_ptr<FunctionEntry> make_entry(FunctionEntry::Save save, FunctionEntry::Load load,
                                                 FunctionEntry::Sliced sliced = {}) {
  return std::make_shared<FunctionEntry>(std::move(save), std::move(load), std::move(sliced));
}

}  // namespace cohort::detail::checkpoint
