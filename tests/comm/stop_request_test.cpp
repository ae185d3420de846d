#include <cohort/comm/stop_request.hpp>

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "support/mpi_test.hpp"

// Has the name of the handler in Intel's Fortran run time, and ends the process as that does.
void like_intel_fortran(int, siginfo_t*, void*) asm("for__signal_handler");
[[gnu::visibility("default")]] void like_intel_fortran(int /*signal*/, siginfo_t* /*info*/,
                                                       void* /*context*/) {
  _exit(78);
}

namespace cohort {
namespace {

using test::thrown_by;
using test::world;
using testing::HasSubstr;

volatile std::sig_atomic_t handled = 0;
struct sigaction replaced {};

void count_signal(int /*signal*/) { handled = handled + 1; }
void note_signal(int /*signal*/, siginfo_t* info, void* /*context*/) { handled = info->si_signo; }
void pass_on(int signal, siginfo_t* info, void* context) {
  count_signal(signal);
  replaced.sa_sigaction(signal, info, context);
}

/// Installs a handler for SIGUSR2, which no MPI uses, and returns the one before.
struct sigaction install(void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action {};
  struct sigaction before {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGUSR2, &action, &before);
  return before;
}

struct sigaction current_action() {
  struct sigaction action {};
  sigaction(SIGUSR2, nullptr, &action);
  return action;
}

class Stop : public testing::Test {
 protected:
  void TearDown() override {
    std::signal(SIGUSR2, SIG_DFL);
    // Shows Cohort that no handler which the test left can still call its own.
    const StopRequest forget({.signals = {SIGUSR2}});
    handled = 0;
  }

  const int last = world().size() - 1;
};

TEST_F(Stop, ASignalToOneRankStopsAllAtTheSameStep) {
  const StopRequest stop({.signals = {SIGUSR2, SIGTERM}});
  int step = 0;
  std::optional<StopCause> cause;
  while (!cause && ++step < 100) {
    if (step == 7 && world().rank() == last) std::raise(SIGTERM);
    cause = stop.agree(world());
  }
  ASSERT_EQ(step, 7);
  EXPECT_EQ(cause->rank, last);
  EXPECT_EQ(cause->signal, SIGTERM);
  EXPECT_EQ(stop.is_raised(), world().rank() == last);
}

TEST_F(Stop, AThreadMayRaiseItAtAnyTime) {
  StopRequest stop;
  const std::jthread raiser([&, rank = world().rank()] {
    if (rank == last) stop.raise();
  });
  int steps = 0;
  while (!stop.agree(world())) ++steps;
  int most = steps;
  all_reduce(world(), most, ReduceOp::max);
  EXPECT_EQ(steps, most);
}

TEST_F(Stop, StaysRaisedUntilResetAndNamesTheLowestRank) {
  StopRequest stop({.signals = {SIGUSR2}});
  if (world().rank() > 0) std::raise(SIGUSR2);
  if (world().rank() == 0) stop.raise();
  for (int round = 0; round < 2; ++round) {
    const std::optional<StopCause> cause = stop.agree(world());
    ASSERT_TRUE(cause);
    EXPECT_EQ(cause->rank, 0);
    EXPECT_EQ(cause->signal, 0);
  }
  stop.reset();
  EXPECT_FALSE(stop.agree(world()));
  std::raise(SIGUSR2);
  EXPECT_TRUE(stop.agree(world()));
}

TEST_F(Stop, TouchesNoSignalUnlessAskedAndRestoresTheDefault) {
  const StopRequest plain;
  EXPECT_EQ(current_action().sa_handler, SIG_DFL);
  {
    const StopRequest stop({.signals = {SIGUSR2}});
    EXPECT_NE(current_action().sa_flags & SA_RESTART, 0);
    std::raise(SIGUSR2);
    EXPECT_TRUE(stop.is_raised());
    EXPECT_FALSE(plain.is_raised());
    EXPECT_FALSE(StopRequest({.signals = {SIGUSR2}}).is_raised());
  }
  EXPECT_EQ(current_action().sa_handler, SIG_DFL);
}

TEST_F(Stop, ChainsToTheProgramsHandlerUnlessToldNotTo) {
  std::signal(SIGUSR2, count_signal);
  for (const bool chain : {true, false}) {
    const StopRequest stop({.signals = {SIGUSR2}, .chain = chain});
    std::raise(SIGUSR2);
    EXPECT_TRUE(stop.is_raised());
    EXPECT_EQ(handled, 1);
  }
  EXPECT_EQ(current_action().sa_handler, count_signal);

  install(note_signal);
  const StopRequest stop({.signals = {SIGUSR2}});
  std::raise(SIGUSR2);
  EXPECT_EQ(handled, SIGUSR2);
}

TEST_F(Stop, NeverCallsTheHandlerOfIntelFortran) {
  install(like_intel_fortran);
  {
    const StopRequest stop({.signals = {SIGUSR2}});
    std::raise(SIGUSR2);
    EXPECT_TRUE(stop.is_raised());
  }
  EXPECT_EQ(current_action().sa_sigaction, like_intel_fortran);
}

/// The wait status of a child that is sent SIGUSR2 as soon as it exists. A second signal ends one
/// that ignores it.
int status_of_signalled_child() {
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGALRM, SIG_DFL);
    alarm(20);
    while (true) pause();
  }
  int status = 0;
  EXPECT_TRUE(child > 0 && kill(child, SIGUSR2) == 0 && waitpid(child, &status, 0) == child);
  return status;
}

TEST_F(Stop, AForkedChildGetsTheSignalAsIfThereWereNoRequest) {
  {
    const StopRequest stop({.signals = {SIGUSR2}});
    const int status = status_of_signalled_child();
    EXPECT_EQ(WTERMSIG(status), SIGUSR2);
    EXPECT_FALSE(stop.is_raised());
    std::raise(SIGUSR2);
    EXPECT_TRUE(stop.is_raised());
  }
  std::signal(SIGUSR2, [](int /*signal*/) { _exit(7); });
  const StopRequest stop({.signals = {SIGUSR2}, .chain = false});
  const int status = status_of_signalled_child();
  EXPECT_EQ(WEXITSTATUS(status), 7);
}

TEST_F(Stop, RequestsShareASignalAndEndInAnyOrder) {
  std::optional<StopRequest> first(StopRequestOptions{.signals = {SIGUSR2}});
  std::optional<StopRequest> second(StopRequestOptions{.signals = {SIGUSR2}});
  first.reset();
  std::raise(SIGUSR2);
  EXPECT_TRUE(second->is_raised());
  second.reset();
  EXPECT_EQ(current_action().sa_handler, SIG_DFL);
}

TEST_F(Stop, KeepsALaterHandlerAndSurvivesOneThatChainsBack) {
  {
    const StopRequest stop({.signals = {SIGUSR2}});
    replaced = install(pass_on);
  }
  EXPECT_EQ(current_action().sa_sigaction, pass_on);
  const StopRequest stop({.signals = {SIGUSR2}});
  std::raise(SIGUSR2);
  EXPECT_TRUE(stop.is_raised());
  EXPECT_EQ(handled, 1);
}

TEST_F(Stop, HandlersBeforeAndBetweenRequestsAreEachCalledOnce) {
  std::signal(SIGUSR2, [](int /*signal*/) { handled = handled + 100; });
  const auto calls = [] {
    handled = 0;
    std::raise(SIGUSR2);
    return int{handled};
  };
  {
    const StopRequest first({.signals = {SIGUSR2}});
    replaced = install(pass_on);
    const StopRequest second({.signals = {SIGUSR2}});
    EXPECT_EQ(calls(), 101);
    EXPECT_TRUE(first.is_raised() && second.is_raised());
  }
  EXPECT_EQ(current_action().sa_sigaction, pass_on);
  EXPECT_EQ(calls(), 101);
}

TEST_F(Stop, TakesASignalThatWasHeldBackAndBlocksItAgain) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGUSR2);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  std::raise(SIGUSR2);
  EXPECT_TRUE(StopRequest({.signals = {SIGUSR2}}).is_raised());
  sigset_t after;
  pthread_sigmask(SIG_UNBLOCK, &set, &after);
  EXPECT_EQ(sigismember(&after, SIGUSR2), 1);
}

TEST_F(Stop, RefusesSignalsThatCannotBeSurvived) {
  for (const int signal : {0, -1, 1000, SIGKILL, SIGSEGV}) {
    const StopRequestOptions options{.signals = {SIGUSR2, signal}};
    EXPECT_THAT(thrown_by<ArgumentError>([&] { const StopRequest stop(options); }),
                HasSubstr("cannot catch signal " + std::to_string(signal)));
    EXPECT_EQ(current_action().sa_handler, SIG_DFL);
  }
}

TEST_F(Stop, ARankInAnotherCollectiveIsAMismatch) {
  REQUIRE_RANKS(2);
  const StopRequest stop;
  const auto disagree = [&] {
    if (world().rank() == 0) return barrier(world());
    EXPECT_FALSE(stop.agree(world()));
  };
  EXPECT_THAT(thrown_by<MismatchError>(disagree), HasSubstr("StopRequest::agree"));
}

}  // namespace
}  // namespace cohort
