#include "rpc/agents.hpp"
#include "rpc/engine.hpp"

namespace cohort::test {
namespace {

using detail::Context;
using detail::ContextScope;
using detail::rpc::MessageInfo;

IN_BOTH_MODES(Contexts);

struct Label final : Context {
  explicit Label(int value) : number(value) {}

  int number;
};

int current_label() {
  const auto& context = detail::current_context();
  return context ? static_cast<Label&>(*context).number : -1;
}

class LabelTracker final : public detail::rpc::Tracker {
 public:
  std::unique_ptr<detail::TensorHook> attach(Context& context, MessageInfo /*info*/,
                                             detail::ObjectWriter& out) override {
    out.put(static_cast<Label&>(context).number);
    return std::make_unique<Counter>(*this);
  }

  std::unique_ptr<detail::TensorHook> adopt(std::shared_ptr<Context>& context, MessageInfo info,
                                            detail::ObjectReader& in) override {
    const int number = in.take<int>();
    if (!info.is_reply) context = std::make_shared<Label>(number);
    EXPECT_EQ(static_cast<Label&>(*context).number, number);
    return std::make_unique<Counter>(*this);
  }

  std::atomic<int> sent = 0;
  std::atomic<int> received = 0;

 private:
  struct Counter final : detail::TensorHook {
    explicit Counter(LabelTracker& owner) : tracker(owner) {}

    void encode(detail::ObjectWriter& out, const Tensor& tensor) override {
      ++tracker.sent;
      detail::encode_values(out, tensor);
    }
    void decode(detail::ObjectReader& in, Tensor& tensor) override {
      ++tracker.received;
      detail::decode_values(in, tensor);
    }

    LabelTracker& tracker;
  };
};

TEST_P(Contexts, FollowCallsAndContinuationsAndSeeTheirTensors) {
  constexpr Function<int()> label{"label"};
  constexpr Function<Tensor(std::vector<Tensor>, int)> first{"first"};
  const auto tracker = std::make_shared<LabelTracker>();
  engine_of(agent)->set_tracker(tracker);
  agent.define(label, current_label);
  agent.define(first, [&](const std::vector<Tensor>& tensors, int expected) {
    EXPECT_EQ(agent.call(next, label), expected);
    return agent.call_async(next, label).then([=](int seen) {
      EXPECT_EQ(seen, expected);
      EXPECT_EQ(current_label(), expected);
      return tensors.front();
    });
  });
  agent.start();

  const std::vector tensors{Tensor::ones({20'000}), Tensor::ones({2})};
  const auto own = std::make_shared<Label>(rank);
  const Future<Tensor> without = agent.call_async(next, first, tensors, -1);
  {
    const ContextScope scope(own);
    EXPECT_EQ(agent.call(next, first, tensors, rank).numel(), 20'000);
    EXPECT_THROW(agent.call(next, Function<void()>("missing")), RemoteError);
    without.wait();
  }
  EXPECT_EQ(current_label(), -1);
  agent.shutdown();
  EXPECT_EQ(own.use_count(), 1);
  EXPECT_EQ(tracker->sent, 3);
  EXPECT_EQ(tracker->received, 3);
}

}  // namespace
}  // namespace cohort::test
