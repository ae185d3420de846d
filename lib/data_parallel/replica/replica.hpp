#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <typeinfo>
#include <vector>

#include <cohort/data_parallel/distributed_data_parallel.hpp>

#include "data_parallel/reducer/reducer_state.hpp"
#include "data_parallel/replica/participant.hpp"

namespace cohort::detail::data_parallel {

/// One rank's copy of a data-parallel model. It takes the gradients of a list of parameters through
/// a reducer; everything else is the work of its `ReplicaParticipant`s.
///
/// A backward pass calls `enter_pass` when it first reaches the model, and `accept_gradient` for
/// each parameter, which starts the buckets as they fill. When autograd has finished, `end_pass`
/// requests the reduction from the `JoinCoordinator`, and `finish_pass` waits for the buckets and
/// gives the parameters their gradients.
class Replica : public std::enable_shared_from_this<Replica> {
 public:
  /// Collective. The replica has no parameters and no participants yet.
  static std::shared_ptr<Replica> make(const Group& group, std::unique_ptr<ModelAdapter> model,
                                       const DataParallelOptions& options);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica();

  /// The live replicas of this process.
  static std::vector<std::shared_ptr<Replica>> all();

  /// The replicas on this one's group, itself included, from the first wrapped to the last.
  std::vector<std::shared_ptr<Replica>> all_on_group() const;

  /// The one among them with this serial number. Throws `StateError` if this rank has destroyed it.
  std::shared_ptr<Replica> find_on_group(std::int64_t serial) const;

  // Participants

  /// Makes and attaches a participant that lives as long as the replica.
  template <class Participant, class... Arguments>
  void emplace(const Arguments&... arguments) {
    attach(*owned_participants_.emplace_back(std::make_unique<Participant>(*this, arguments...)));
  }

  void attach(ReplicaParticipant& participant) { participants_.push_back(&participant); }
  void detach(ReplicaParticipant& participant) { std::erase(participants_, &participant); }
  std::span<ReplicaParticipant* const> participants() const noexcept { return participants_; }

  /// Null if there is none of this type.
  template <class Participant>
  Participant* find() const {
    for (ReplicaParticipant* participant : participants_) {
      if (typeid(*participant) == typeid(Participant))
        return static_cast<Participant*>(participant);
    }
    return nullptr;
  }

  // Parameters and their gradients

  enum class Buckets : std::uint8_t { rebuild, keep };

  /// Collective. Reduces these from now on. With `Buckets::keep`, they stay outside the buckets.
  void add_parameters(std::span<ParameterAdapter* const> parameters, Buckets buckets);

  /// The parameters that it reduces, by their `index`; and those in the buckets, by their `slot`.
  const std::vector<ParameterAdapter*>& parameters() const noexcept { return parameters_; }
  const std::vector<ParameterAdapter*>& bucketed() const noexcept { return bucketed_; }

  /// Refreshes each parameter's adapter, and has the reducer forget the gradients that the program
  /// has cleared and take over those that it has replaced.
  void refresh();

  bool has_gradients() const;

  /// Gives each parameter in the buckets the gradient that the reducer holds for it.
  void publish_gradients() const;

  /// Removes all gradients. Before the buckets are used again, a `refresh` must follow.
  void drop_gradients();

  /// Throws `StateError` if gradients are only this rank's.
  void require_reduced() const;

  // A backward pass

  void set_sample_count(std::optional<std::int64_t> count);
  std::optional<std::int64_t> sample_count() const noexcept { return sample_count_; }
  void begin_no_sync() noexcept { ++no_sync_scopes_; }
  void end_no_sync() noexcept { --no_sync_scopes_; }

  /// Begins the replica's part in the running backward pass, unless it has already.
  void enter_pass();

  /// The pass that is under way, until autograd has finished.
  const std::optional<ReplicaPass>& pass() const noexcept { return pass_; }

  /// Both as in `autograd::LeafHook`, and within a pass.
  Tensor gradient_destination(const ParameterAdapter& parameter) const;
  void accept_gradient(const ParameterAdapter& parameter, const Gradient& gradient);

  /// Collective. Takes part in the other ranks' pass, with only what has accumulated here.
  void serve_pass(const Decision& decision);

  /// Collective. Makes the other ranks' pass throw `error`, and drops the gradients as they do.
  void fail_others_pass(const PendingPass& theirs, const std::exception_ptr& error);

  /// Collective. Returns when `operation` is next, and until then serves the other ranks'.
  Decision request(ReplicaOperation operation, Announcement own = {});

  ModelAdapter& model() const noexcept { return *model_; }
  const DataParallelOptions& options() const noexcept { return options_; }
  const Group& group() const noexcept { return coordinator_.group(); }
  JoinCoordinator& coordinator() noexcept { return coordinator_; }
  ReducerState& reducer() const noexcept { return *reducer_; }

  /// The same on all ranks, and higher for a model that is wrapped later.
  std::int64_t serial() const noexcept { return serial_; }

  /// Where the buckets live: on the GPU, if any parameter does.
  Device device() const noexcept { return device_; }

 private:
  Replica(const Group& group, std::unique_ptr<ModelAdapter> model,
          const DataParallelOptions& options, std::int64_t serial);

  bool gradients_are_zeroed() const;
  void begin_pass();
  void end_pass_in_order();
  void end_pass(autograd::PassEnd end);
  Decision request_pass(const Announcement& own);
  void finish_pass(const ReplicaPass& pass, const Decision& decision);
  void serve(const Decision& decision);

  std::unique_ptr<ModelAdapter> model_;
  DataParallelOptions options_;
  JoinCoordinator coordinator_;
  std::int64_t serial_;
  Device device_;
  std::vector<ParameterAdapter*> parameters_;
  std::vector<ParameterAdapter*> bucketed_;
  std::unique_ptr<ReducerState> reducer_;
  std::vector<std::unique_ptr<ReplicaParticipant>> owned_participants_;
  std::vector<ReplicaParticipant*> participants_;
  std::optional<std::int64_t> sample_count_;
  int no_sync_scopes_ = 0;
  std::optional<ReplicaPass> pass_;
};

}  // namespace cohort::detail::data_parallel
