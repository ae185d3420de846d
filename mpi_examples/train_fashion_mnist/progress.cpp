#include "progress.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

#include <fmt/core.h>

namespace {

constexpr std::string_view erase_line = "\r\033[K";
constexpr double seconds_between_drawings = 0.1;
constexpr std::int64_t bar_width = 30;

std::string output_of(pid_t process) {
  std::error_code unknown;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/fd/1", process), unknown);
}

bool output_reaches_terminal() {
  const char* terminal = std::getenv("TERM");
  if (isatty(STDOUT_FILENO) == 0 || terminal == nullptr || terminal == std::string_view("dumb")) {
    return false;
  }
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) return true;
  // Open MPI gives each rank a pseudo-terminal even when the job's output goes to a file, so what
  // counts is the launcher's own output. A parent with the same output as ours is not the launcher.
  const std::string launcher = output_of(getppid());
  return launcher != output_of(getpid()) &&
         (launcher.starts_with("/dev/pts/") || launcher.starts_with("/dev/tty"));
}

}  // namespace

Progress::Style Progress::style_for(std::string_view choice) {
  const bool bar = choice == "auto" ? output_reaches_terminal() : choice == "bar";
  return bar ? Style::bar : Style::lines;
}

Progress::Progress(Style style, std::int64_t epochs, std::int64_t steps, std::int64_t first_step)
    : style_(style), epochs_(epochs), steps_(steps), first_step_(first_step) {}

void Progress::finish_step(const std::function<double()>& loss) {
  ++steps_done_;
  if (style_ != Style::bar) return;
  const double now = seconds();
  if (now < next_drawing_) return;
  next_drawing_ = now + seconds_between_drawings;

  const std::string filled(bar_width * steps_done_ / steps_, '=');
  fmt::print("{}[{:<{}}] {:3}%  loss {:.3f}  {:.0f} s left", erase_line, filled, bar_width,
             100 * steps_done_ / steps_, loss(),
             now * (steps_ - steps_done_) / (steps_done_ - first_step_));
  std::fflush(stdout);
}

void Progress::finish_epoch(std::int64_t number, double mean_loss) {
  if (style_ == Style::silent) return;
  fmt::print("{}epoch {:{}}/{}  loss {:.4f}  {:5.1f} s\n", style_ == Style::bar ? erase_line : "",
             number, fmt::formatted_size("{}", epochs_), epochs_, mean_loss, seconds());
  std::fflush(stdout);
  next_drawing_ = 0;
}

double Progress::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}
