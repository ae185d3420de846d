#include "options.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <stdexcept>
#include <string_view>

#include <fmt/ranges.h>
#include <CLI/CLI.hpp>

namespace {

constexpr double default_adam_lr = 2e-3;
constexpr double default_sgd_lr = 0.05;

[[noreturn]] void refuse(std::string_view problem) {
  throw std::invalid_argument(fmt::format("{}; see --help", problem));
}

template <class T>
void require_at_least(std::string_view flag, T value, int least) {
  if (!std::isfinite(static_cast<double>(value)) || value < least) {
    refuse(fmt::format("{} must be a number of at least {}, not {}", flag, least, value));
  }
}

void restrict_to(const std::vector<std::string>& choices, CLI::Option* option) {
  option->check(CLI::IsMember(choices).description(""))
      ->type_name(fmt::format("{}", fmt::join(choices, "|")));
}

std::vector<std::int64_t> parse_widths(std::string_view text) {
  std::vector<std::int64_t> widths;
  if (text == "none") return widths;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    int width = 0;
    const auto parsed = std::from_chars(text.data() + start, text.data() + end, width);
    if (parsed.ptr != text.data() + end || width < 1) {
      refuse(fmt::format("--hidden needs positive widths such as 256,128, not '{}'", text));
    }
    widths.push_back(width);
    start = end + 1;
  }
  return widths;
}

}  // namespace

Options parse_options(int argc, const char* const* argv) {
  Options options;
  std::string hidden = "256,128";
  std::string device = "cpu";
  std::optional<double> lr;

  CLI::App app("Trains a multilayer perceptron on Fashion-MNIST, data-parallel over the MPI ranks.",
               "train_fashion_mnist");
  app.footer("Example: mpirun -np 4 train_fashion_mnist --epochs 3 --save model.safetensors");
  app.get_formatter()->column_width(37);
  app.option_defaults()->take_last()->always_capture_default();
  app.add_option("--data", options.data, "Directory of the four IDX files, gzipped or not")
      ->type_name("DIR");
  restrict_to({"cpu", "cuda"},
              app.add_option("--device", device, "Where to train; each rank takes one GPU"));
  app.add_option("--hidden", hidden, "Widths of the hidden layers, or 'none'")->type_name("LIST");
  restrict_to({"sgd", "adam"}, app.add_option("--optimizer", options.optimizer, "Update rule"));
  app.add_option("--lr", lr,
                 fmt::format("Learning rate (default: {} for adam, {} for sgd)", default_adam_lr,
                             default_sgd_lr));
  app.add_option("--momentum", options.momentum, "Momentum of sgd; adam does not use it");
  restrict_to({"constant", "cosine"},
              app.add_option("--schedule", options.schedule,
                             "Cosine falls to zero over the planned steps"));
  app.add_option("--batch-size", options.batch_size, "Samples a step, split over all ranks");
  app.add_option("--epochs", options.epochs, "Passes over the training set");
  app.add_option("--steps", options.steps, "Cap on the steps of all epochs; 0 only evaluates");
  app.add_option("--seed", options.seed, "Seed of the initial weights and the shuffling");
  app.add_flag("--shard-optimizer", options.shard_optimizer,
               "Keep and update one slice of the optimizer on each rank");
  app.add_flag("--no-shuffle", options.no_shuffle, "Take the samples in the files' order");
  app.add_option("--init", options.init, "Start from the weights in this safetensors file")
      ->type_name("FILE");
  app.add_option("--save", options.save, "Write the trained weights to this safetensors file")
      ->type_name("FILE");
  CLI::Option* const checkpoint =
      app.add_option("--checkpoint", options.checkpoint,
                     "Resume from here, and save here; SIGUSR1 or SIGTERM saves and exits with 75")
          ->type_name("DIR");
  app.add_option("--checkpoint-every", options.checkpoint_every,
                 "Steps between checkpoints (default: an epoch)")
      ->needs(checkpoint);
  restrict_to({"auto", "bar", "lines"},
              app.add_option("--progress", options.progress,
                             "A bar for a terminal, or plain lines for a log"));

  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    options.help = app.help();
    return options;
  } catch (const CLI::ParseError& error) {
    refuse(error.what());
  }

  if (device == "cuda") options.device = cohort::Device::cuda;
  options.hidden = parse_widths(hidden);
  options.lr = lr.value_or(options.optimizer == "adam" ? default_adam_lr : default_sgd_lr);
  require_at_least("--lr", options.lr, 0);
  require_at_least("--momentum", options.momentum, 0);
  require_at_least("--batch-size", options.batch_size, 1);
  require_at_least("--epochs", options.epochs, 1);
  require_at_least("--steps", options.steps.value_or(0), 0);
  require_at_least("--seed", options.seed, 0);
  require_at_least("--checkpoint-every", options.checkpoint_every.value_or(1), 1);
  if (options.checkpoint && options.checkpoint->empty()) refuse("--checkpoint needs a directory");
  if (options.checkpoint && options.steps == 0) refuse("--steps 0 has no use for --checkpoint");
  return options;
}
