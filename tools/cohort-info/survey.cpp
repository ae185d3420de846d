#include "cohort-info/survey.hpp"

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include <cohort/autograd/ops.hpp>
#include <cohort/comm/all_reduce.hpp>
#include <cohort/comm/objects.hpp>

#include "comm/internal.hpp"
#include "core/error/report.hpp"
#include "core/os/launcher.hpp"
#include "core/os/simd.hpp"
#include "gpu/gpu.hpp"
#include "rpc/references/window.hpp"
#include "tensor/blas_threads.hpp"

namespace cohort::info {
namespace {

using detail::comm::check_mpi;

/// The first line up to any comma, with single spaces.
std::string headline(const std::string& text) {
  std::istringstream words(text.substr(0, text.find_first_of(",\n")));
  std::string line;
  for (std::string word; words >> word;) line += (line.empty() ? "" : " ") + word;
  return line;
}

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

std::string processor_model() {
  std::ifstream table("/proc/cpuinfo");
  for (std::string line; std::getline(table, line);) {
    if (line.starts_with("model name")) return headline(line.substr(line.find(':') + 1));
  }
  return "unknown model";
}

/// Whatever `COHORT_SIMD` says.
const char* best_simd() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    return "avx512";
  }
  if (__builtin_cpu_supports("avx2")) return "avx2";
#endif
  return "baseline";
}

Processor inspect_processor(const Group& world) {
  constexpr std::array simd_names{"baseline", "avx2", "avx512"};
  Processor processor{.model = processor_model(),
                      .best_simd = best_simd(),
                      .simd = simd_names.at(static_cast<int>(detail::simd_level())),
                      .cores = {},
                      .online_cores = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)),
                      .core_share = channel_of(world).topology().core_share};
  cpu_set_t allowed;
  const bool known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  for (int core = 0; core < (known ? CPU_SETSIZE : processor.online_cores); ++core) {
    if (!known || CPU_ISSET(core, &allowed)) processor.cores.push_back(core);
  }
  return processor;
}

SharedMemory inspect_shared_memory(const Group& world) {
  const detail::comm::Topology& topology = channel_of(world).topology();
  const RuntimeOptions& options = channel_of(world).settings()->options;
  std::error_code error;
  const auto space = std::filesystem::space(options.shared_memory_directory, error);
  return {.ranks = static_cast<int>(topology.sharing.size()),
          .wanted = options.shared_memory,
          .why_not = topology.why_not_sharing,
          .directory = options.shared_memory_directory,
          .free_bytes = error ? -1 : static_cast<std::int64_t>(space.available)};
}

/// What a function of OpenBLAS returns, if that is the BLAS.
template <class T>
std::optional<T> ask_openblas(const char* function) {
  void* const address = detail::tensor::blas_function(function);
  if (address == nullptr) return {};
  return reinterpret_cast<T (*)()>(address)();
}

/// The file that holds the matrix product.
std::string blas_file() {
  Dl_info origin{};
  void* const address = dlsym(RTLD_DEFAULT, "cblas_sgemm");
  return address != nullptr && dladdr(address, &origin) != 0 ? origin.dli_fname
                                                             : "linked statically";
}

/// Multiplies matrices of small integers, whose product is exact and has a closed form.
void measure_matmul(Blas& blas) {
  constexpr int n = 512;
  const auto of_row = [](int i) { return i % 7 - 3; };
  const auto of_column = [](int j) { return j % 11 - 5; };
  std::vector<float> left(n * n);
  std::vector<float> right(n * n);
  int sum_of_inner = 0;
  for (int k = 0; k < n; ++k) {
    const int inner = k % 5;
    sum_of_inner += inner;
    for (int i = 0; i < n; ++i) {
      left[i * n + k] = static_cast<float>(of_row(i) + inner);
      right[k * n + i] = static_cast<float>(of_column(i));
    }
  }
  const Tensor a = Tensor::from(left, {n, n});
  const Tensor b = Tensor::from(right, {n, n});

  Tensor product;
  for (int round = 0; round < 5; ++round) {
    const auto start = std::chrono::steady_clock::now();
    product = matmul(a, b);
    const Duration taken = std::chrono::steady_clock::now() - start;
    blas.gigaflops = std::max(blas.gigaflops, 2e-9 * n * n * n / taken.count());
  }
  const std::vector<float> values = product.to_vector<float>();
  for (int i = 0; i < n * n; ++i) {
    const int expected = (n * of_row(i / n) + sum_of_inner) * of_column(i % n);
    blas.correct &= values[i] == static_cast<float>(expected);
  }
}

Blas inspect_blas() {
  Blas blas;
  if (const auto configuration = ask_openblas<const char*>("openblas_get_config")) {
    const std::string words = *configuration;
    blas.library = words.substr(0, words.find(' ', words.find(' ') + 1));
    blas.kernels = ask_openblas<const char*>("openblas_get_corename").value_or("");
    blas.kernels_selectable = words.find("DYNAMIC_ARCH") != std::string::npos;
  } else {
    blas.library = blas_file();
  }
  const auto [threads, variable] = detail::tensor::blas_threads();
  blas.threads = threads;
  blas.threads_variable = variable;
  measure_matmul(blas);
  return blas;
}

/// Collective. Makes the window that an agent would.
OneSided inspect_one_sided(const Group& world) {
  detail::rpc::Window window(channel_of(world), "cohort-info", {});
  OneSided found{to_string(window.path()), window.advice(), window.memory().size()};
  detail::comm::check_together(channel_of(world), "cohort-info", "");
  window.close();
  return found;
}

Gpu inspect_gpu() {
  Gpu found;
  found.visible = cuda::device_count();
  found.why_none = detail::gpu::absence();
  if (found.visible == 0) return found;
  const detail::gpu::DeviceInfo device = detail::gpu::describe(cuda::device());
  const auto [runtime, driver] = detail::gpu::versions();
  return {found.visible, "", device.name, device.pci_bus_id, device.memory_bytes, runtime, driver};
}

/// Collective.
Nccl inspect_nccl(const Group& world) {
  const int version = detail::comm::nccl_version();
  if (!all_have_gpus(world))
    return {version, cuda::is_available() ? "some ranks have no GPU" : "there is no GPU"};
  if (world.size() == 1) return {version, "there is only one rank"};
  const detail::comm::PeerInfo peer_info =
      detail::comm::PeerInfo::find(*channel_of(world).settings());
  return {version,
          why_no_nccl(detail::comm::exchange_values(channel_of(world), "cohort-info", peer_info))};
}

void inspect_mpi(Findings& findings) {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> library{};
  int length = 0;
  check_mpi(MPI_Get_library_version(library.data(), &length), "MPI_Get_library_version");
  findings.mpi_library = headline(library.data());

  int major = 0;
  int minor = 0;
  check_mpi(MPI_Get_version(&major, &minor), "MPI_Get_version");
  findings.mpi_standard = fmt::format("{}.{}", major, minor);

  int level = 0;
  check_mpi(MPI_Query_thread(&level), "MPI_Query_thread");
  findings.thread_level = level == MPI_THREAD_MULTIPLE     ? "multiple"
                          : level == MPI_THREAD_SERIALIZED ? "serialized"
                          : level == MPI_THREAD_FUNNELED   ? "funneled"
                                                           : "single";

  findings.launched_processes = detail::launched_processes();
}

}  // namespace

bool all_have_gpus(const Group& world) {
  bool has_one = cuda::is_available();
  all_reduce(world, has_one, ReduceOp::logical_and);
  return has_one;
}

Findings survey(const Group& world) {
  const RuntimeOptions& options = channel_of(world).settings()->options;
  Findings findings;
  findings.version = PROJECT_VERSION;
  findings.progress_thread = options.progress_thread;
  findings.shared_memory_rank_limit = options.shared_memory_ranks;
  inspect_mpi(findings);
  const Rank mine{.host = host_name(),
                  .machine = detail::comm::find_process_location().kernel,
                  .ranks_on_host = world.local_size(),
                  .processor = inspect_processor(world),
                  .shared_memory = inspect_shared_memory(world),
                  .blas = inspect_blas(),
                  .one_sided = inspect_one_sided(world),
                  .gpu = inspect_gpu(),
                  .nccl = inspect_nccl(world)};
  findings.ranks = gather_object(world, mine, 0);
  return findings;
}

}  // namespace cohort::info
