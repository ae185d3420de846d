// On GPUs, a round has one check, which opens it and sums the weights. Once that has passed, every
// rank must launch every bucket, even if its pass fails, so the buckets need no checks of their
// own. They get one only while another reducer's round is open too, since ranks may interleave the
// two rounds differently.

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "data_parallel/reducer/bucket_launcher.hpp"

namespace cohort::detail::data_parallel {
namespace {

/// The sum of the ranks' weights, once the round has opened.
using Total = std::shared_ptr<std::optional<std::uint64_t>>;

Task connection_task(comm::Channel& channel, comm::Name name, const View& /*on_gpu*/) {
  comm::CollectiveCheck check(channel, name);
  check.place_on(Device::cuda);
  co_await check.compare([] { return std::string(); });
}

Task opening_task(comm::Channel& channel, comm::Name name, const Weight& weight,
                  GradientPlacement goal, const Total& total) {
  comm::CollectiveCheck check(channel, name, weight.counted, goal);
  check.place_on(Device::cuda);
  check.record.rank_sum = weight.packed();
  co_await check.compare([&] {
    return fmt::format("the start of a pass, {}{} a sample count",
                       goal == GradientPlacement::sharded ? "sharded, " : "",
                       weight.counted ? "with" : "without");
  });
  *total = check.record.rank_sum;
}

Task bucket_task(comm::Channel& channel, comm::Name name, std::size_t index, const View& values,
                 GradientPlacement goal, const Total& total, double weight) {
  if (!*total) co_return;
  if (channel.gpu_routes().has_competing_reservation()) {
    comm::CollectiveCheck check(channel, name, index);
    check.place_on(Device::cuda);
    co_await check.compare([&] { return fmt::format("bucket {}", index); });
  }
  trace::mark_bucket(index, values.nbytes());
  comm::Transport& transport = comm::gpu_transport(channel);
  const comm::Reduction sum{values.dtype(), ReduceOp::sum};
  const comm::Bytes bytes = comm::bytes_at(values.data(), values.nbytes());
  if (goal == GradientPlacement::replicated) {
    co_await transport.all_reduce(bytes, sum, weight);
  } else {
    const std::vector<comm::Bytes> slices = comm::slices_of(bytes, channel.size());
    co_await transport.reduce_scatter(slices, slices[channel.rank()].data(), sum);
  }
}

class GpuLauncher final : public BucketLauncher,
                          public comm::DeferredCollectives,
                          public std::enable_shared_from_this<GpuLauncher> {
 public:
  GpuLauncher(const Group& group, CommunicationHook hook) : BucketLauncher(group, std::move(hook)) {
    // Connect the GPUs now, so that no bucket has to, and so that all ranks throw if one has no
    // GPU.
    comm::run_now(hook_ ? hook_->group() : group_, "Reducer", connection_task,
                  View().on(Device::cuda));
    scaling_stream_.emplace(gpu::Priority::high);
  }
  ~GpuLauncher() override {
    give_up_round();
    close();
  }

  void advance(std::size_t ready, std::size_t allowed) override {
    mark(ready);
    poll_all(PollMode::quick);
    due_ = std::max(due_, std::min(ready, allowed));
    if (started_ == due_) return;
    opened_.ready() ? issue() : defer_launch(shared_from_this());
  }

  void issue() override {
    cancel_deferred_launch(*this);
    try {
      opened_.wait();
    } catch (const Error&) {
      started_ = due_;  // No rank launches any, and `wait` has the error.
    }
    while (started_ < due_) start_next(weight_.share_of(**total_));
  }

  // If the round has opened, other ranks may have launched buckets, and their GPUs wait for this
  // rank's. If it does not open soon, some rank is elsewhere, and none has launched any.
  void abandon(const Block& /*flags*/, const std::exception_ptr& cause) override {
    cancel_deferred_launch(*this);
    abandoned_ = cause;
    if (!reservation_) return;
    const auto deadline = Clock::now() + std::chrono::seconds(1);
    wait_until([&] { return opened_.ready() || Clock::now() > deadline; });
    opened_.ready() ? start_remaining(cause) : give_up_round();
    // Other ranks' hooks may have begun collectives that this one's never will.
    if (hook_) hook_->end_round(cause);
  }

  void wait() override {
    const auto join = [this] { gpu::order(scaling_stream_->get(), cuda::current_stream()); };
    if (futures_.empty()) return;
    try {
      BucketLauncher::wait();
    } catch (...) {
      join();
      throw;
    }
    join();
  }

 private:
  void open() override {
    if (abandoned_) std::rethrow_exception(abandoned_);
    gpu::record_use(*memory_, cuda::current_stream());
    marked_ = due_ = 0;
    full_.resize(plan_->buckets.size());
    total_ = std::make_shared<Total::element_type>();
    reservation_.emplace();
    opened_ =
        futures_.emplace_back(launch(group_, reduction_name, opening_task, weight_, goal_, total_));
  }

  /// Stops using the shared NCCL communicator. NCCL pairs launches by their order, so it would pair
  /// a bucket that only some ranks have launched with another group's collective.
  void give_up_round() noexcept {
    if (!reservation_) return;
    if (const auto& shared = channel_of(group_).topology().nccl) shared->forget();
    reservation_.reset();
  }

  /// Records an event as each bucket fills, so that one that starts late waits only for the work
  /// that filled it.
  void mark(std::size_t ready) {
    while (marked_ < ready) full_[marked_++].record(cuda::current_stream());
  }

  void start_remaining(const std::exception_ptr& failure) override {
    due_ = plan_->buckets.size();
    mark(due_);
    if (!failure) issue();
    cancel_deferred_launch(*this);
    while (started_ < due_ && !hook_) start_next(1);
    reservation_.reset();
  }

  void start_next(double share) {
    const std::size_t index = started_++;
    const Block block = memory_of(index);
    // A hook may run tensor operations of its own, so it gets the stream that those use.
    const Stream stream = hook_ ? cuda::current_stream() : scaling_stream_->get();
    const View values =
        comm::gpu_view({block.data.get(), block.size}, plan_->buckets[index].dtype, stream);
    full_[index].make_stream_wait(stream);
    // A small gradient times its share would underflow in 16 bits, so the transport weighs it once
    // it is widened. A share of 0 must also clear NaNs, which only the conversion here does.
    const bool weighs_widened = size_of(values.dtype()) == 2 && share != 0 && !hook_ &&
                                goal_ == GradientPlacement::replicated && group_.size() > 1;
    if (share != 1 && !weighs_widened) comm::convert_on_gpu(values, values, stream, share);
    if (hook_) return hook_->run(index, values);
    futures_.push_back(launch(group_, reduction_name, bucket_task, index, values, goal_, total_,
                              weighs_widened ? share : 1.0));
  }

  /// Weighs each bucket while the one before is on the wire.
  std::optional<gpu::OwnedStream> scaling_stream_;
  std::vector<gpu::Event> full_;
  std::size_t marked_ = 0;
  std::size_t due_ = 0;
  Total total_;
  Future<void> opened_;
  std::optional<comm::LaunchReservation> reservation_;
  std::exception_ptr abandoned_;
};

}  // namespace

std::shared_ptr<BucketLauncher> make_gpu_launcher(const Group& group, CommunicationHook hook) {
  return std::make_shared<GpuLauncher>(group, std::move(hook));
}

}  // namespace cohort::detail::data_parallel
