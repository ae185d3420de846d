#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <cohort/checkpoint/checkpointable.hpp>
#include <cohort/checkpoint/reader.hpp>
#include <cohort/comm/group.hpp>

namespace cohort {

class DistributedDataParallel;
class DistributedOptimizer;
class DistributedSampler;
class Reducer;
class ShardedOptimizer;

namespace nn {
class Module;
}
namespace optim {
class LrScheduler;
class Optimizer;
}  // namespace optim
namespace rpc {
template <class T>
class RRef;
}

/// Who holds an entry. On the number of ranks that saved, each gets back exactly what it held.
enum class StateScope : std::uint8_t {
  /// All ranks, alike. It is stored once. If the ranks' values did differ, batch statistics aside,
  /// loading it on another number of ranks throws.
  replicated,
  /// Any ranks, each its own. On another number, rank r gets what rank r saved, if there was one.
  per_rank,
};

struct CheckpointerOptions {
  /// How many checkpoints a save leaves, itself included and pinned ones aside. 0 keeps all.
  /// Those that others save in the directory after this checkpointer's first are left alone.
  int keep_last = 0;
  /// Whether `default_generator()` is an entry, under that name.
  bool default_generator = true;
};

struct SaveOptions {
  bool pin = false;
  /// Text for `CheckpointInfo`, such as the time of a solver's restart file. Rank 0's counts.
  std::map<std::string, std::string> metadata{};
  /// Saves weights that are not finite, and replicas that have drifted apart, instead of throwing.
  bool allow_divergence = false;
};

struct LoadOptions {
  /// Entries to leave as they are, such as one that older checkpoints lack.
  std::vector<std::string> skip{};
};

namespace detail {

/// `Array` is a reference, or a handle to memory elsewhere.
template <class Array>
class ArrayEntry final : public Checkpointable {
 public:
  explicit ArrayEntry(Array array) : array_(array) {}
  void save(StateWriter& out) const override { out.put("", ConstView(as_view(array_))); }
  void load(StateReader& in) override { in.restore("", as_view(array_)); }
  Arrays arrays() const override { return {{"", ConstView(as_view(array_))}}; }

 private:
  Array array_;
};

template <class T>
class ObjectEntry final : public Checkpointable {
 public:
  explicit ObjectEntry(T& object) noexcept : object_(&object) {}
  void save(StateWriter& out) const override { out.put_object("", *object_); }
  void load(StateReader& in) override {
    in.on_commit([object = object_, value = std::make_shared<T>(in.get_object<T>(""))] {
      *object = std::move(*value);
    });
  }

 private:
  T* object_;
};

}  // namespace detail

/// Saves a job's state in a directory that all its ranks see, and restores it on any number of
/// ranks. Name the state once, and then save and load it by tag:
///
///     Checkpointer checkpoints(world, "checkpoints", {.keep_last = 3});
///     checkpoints.add("model", ddp);
///     checkpoints.add("optimizer", optimizer);
///     checkpoints.load_latest();
///     ...
///     checkpoints.save("step-100");
///
/// Names and tags have up to 128 letters, digits and "-_.+=", and do not start with a dot. One
/// thread at a time may use a checkpointer. docs/checkpoints.md has the details and the format.
class Checkpointer {
 public:
  /// Collective. The first save makes the directory.
  Checkpointer(const Group& group, const std::filesystem::path& directory,
               const CheckpointerOptions& options = {});
  Checkpointer(Checkpointer&&) noexcept;
  Checkpointer& operator=(Checkpointer&&) noexcept;
  ~Checkpointer();

  // Adding is local. All ranks add the replicated entries, in one order. What is taken by mutable
  // reference must stay where it is for as long as there are saves and loads.

  /// Parameters and buffers, and under data parallelism the bucket plan.
  void add(std::string_view name, const nn::Module& model,
           StateScope scope = StateScope::replicated);
  void add(std::string_view name, const DistributedDataParallel& model,
           StateScope scope = StateScope::replicated);

  /// The bucket plan.
  void add(std::string_view name, Reducer& reducer, StateScope scope = StateScope::replicated);

  /// Learning rates and state. What either kind has saved loads into the other. Parameters are
  /// matched by their names in the models and arrays that are added, and otherwise by position.
  void add(std::string_view name, optim::Optimizer& optimizer,
           StateScope scope = StateScope::replicated);
  void add(std::string_view name, ShardedOptimizer& optimizer);

  /// The same and the parameters' values, which this rank fetches from their owners and gives back
  /// to them. The owners need not be in the group. The entry is per rank.
  void add(std::string_view name, const DistributedOptimizer& optimizer);

  /// Likewise for remote tensors that no optimizer has.
  void add(std::string_view name, const std::vector<rpc::RRef<Tensor>>& tensors);

  void add(std::string_view name, optim::LrScheduler& scheduler,
           StateScope scope = StateScope::replicated);

  /// The epoch, and the position in it.
  void add(std::string_view name, DistributedSampler& sampler,
           StateScope scope = StateScope::replicated);

  /// A rank that the saving job lacked keeps its seed and stream, and takes an old rank's position.
  void add(std::string_view name, Generator& generator, StateScope scope = StateScope::per_rank);

  /// State of your own kind.
  void add(std::string_view name, std::shared_ptr<Checkpointable> entry,
           StateScope scope = StateScope::replicated);

  /// Anything with a `CheckpointAdapter`.
  template <class T, class Adapter = CheckpointAdapter<std::remove_cvref_t<T>>,
            class = decltype(Adapter::entry(std::declval<T>()))>
  void add(std::string_view name, T&& state, StateScope scope = StateScope::replicated) {
    add(name, std::shared_ptr<Checkpointable>(Adapter::entry(std::forward<T>(state))), scope);
  }

  /// A number, a `Tensor`, a `View` or anything else viewable. It loads in place, so it must have
  /// the saved shape by then. A `Tensor` variable that is assigned other tensors needs
  /// `add_object`.
  template <MutablyViewable Array>
  void add_array(std::string_view name, Array&& array, StateScope scope = StateScope::replicated) {
    using Plain = std::remove_cvref_t<Array>;
    if constexpr (std::is_same_v<Plain, Tensor>) {
      add_tensor(name, std::forward<Array>(array), scope);
    } else {
      constexpr bool handle = std::is_same_v<Plain, View> || std::ranges::borrowed_range<Plain>;
      static_assert(handle || std::is_lvalue_reference_v<Array>,
                    "cohort: a checkpoint cannot restore a temporary");
      using Held = std::conditional_t<handle, Plain, Array>;
      add(name, std::make_shared<detail::ArrayEntry<Held>>(array), scope);
    }
  }

  /// Anything that the object collectives take. Loading assigns it a new value, of any size.
  template <class T>
  void add_object(std::string_view name, T& object, StateScope scope = StateScope::replicated) {
    add(name, std::make_shared<detail::ObjectEntry<T>>(object), scope);
  }

  // The rest is collective, and blocks. A failure on one rank throws on all: `IoError` everywhere
  // if a file was the cause, and otherwise that rank's exception and `RemoteError`.

  /// Writes every entry, and returns once all is on disk. It replaces a checkpoint with that tag.
  /// After an error or a crash, the directory holds what it did before, or the whole new one too.
  /// It writes and prunes nothing if the run has diverged: that is `StateError` for weights or an
  /// optimizer's state that are not finite, and `MismatchError` for replicas that differ.
  CheckpointInfo save(std::string_view tag, const SaveOptions& options = {});

  /// Restores every entry, converting between floating-point widths; the checkpoint may hold more.
  /// If a file is damaged or the state does not fit, it throws and changes nothing on any rank.
  CheckpointInfo load(std::string_view tag, const LoadOptions& options = {});

  /// Loads the last that was saved. If there is none, it returns nothing and changes nothing.
  std::optional<CheckpointInfo> load_latest(const LoadOptions& options = {});

  /// Oldest first, and the same on all ranks.
  std::vector<CheckpointInfo> list() const;

  /// A pinned tag is never pruned. It stays pinned if it is saved again.
  void pin(std::string_view tag);
  void unpin(std::string_view tag);

  /// Deletes a checkpoint that is not pinned, even a damaged one.
  void remove(std::string_view tag);

 private:
  struct State;

  void add_tensor(std::string_view name, const Tensor& tensor, StateScope scope);
  void add_tensor(std::string_view name, Tensor& variable, StateScope scope);

  std::unique_ptr<State> state_;
};

}  // namespace cohort
