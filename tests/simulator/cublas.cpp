// The part of cuBLAS that Cohort calls, computed by the host's BLAS, and what loads it.

#include <cublas_v2.h>

#include <algorithm>
#include <type_traits>

#include "gpu/cuda/libraries.hpp"
#include "simulator/machine.hpp"
#include "tensor/cblas.hpp"

namespace cohort::simulator {
namespace {

struct Handle {
  cudaStream_t stream = nullptr;
  Buffer workspace{};  ///< Empty for the handle's own.
  Clock own_uses;
};

/// cuBLAS promises the same bits from run to run only while no two streams share a workspace.
void enqueue_with_workspace(Machine& machine, Handle& handle, const Operation& product) {
  Queue& queue = machine.queue_of(handle.stream);
  Clock& uses = handle.workspace.bytes == 0 ? handle.own_uses
                                            : machine.memory.find(handle.workspace, "cuBLAS")->uses;
  if (!machine.end_of(queue).clock.covers(uses))
    violation("two streams use one workspace of cuBLAS at once");
  machine.enqueue(queue, product);
  uses.raise(queue.id, queue.clock[queue.id]);
}

/// Column-major matrices.
template <class T>
struct Matrices {
  Matrices(T* first, cublasOperation_t operation, int height, int width, int pitch, long long step)
      : data(first),
        transpose(operation == CUBLAS_OP_N ? CblasNoTrans : CblasTrans),
        rows(operation == CUBLAS_OP_N ? height : width),
        columns(operation == CUBLAS_OP_N ? width : height),
        leading(pitch),
        spacing(step) {}

  bool is_valid() const { return rows > 0 && columns > 0 && leading >= rows && spacing >= 0; }

  Buffer buffer(int count) const {
    const long long elements = (count - 1) * spacing + (columns - 1LL) * leading + rows;
    return {data, static_cast<std::size_t>(elements) * sizeof(T)};
  }

  T* data;
  CBLAS_TRANSPOSE transpose;
  int rows, columns, leading;
  long long spacing;
};

template <class T>
constexpr auto host_gemm() {
  if constexpr (std::is_same_v<T, float>) {
    return cblas_sgemm;
  } else {
    return cblas_dgemm;
  }
}

template <class T>
cublasStatus_t gemm_batch(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                          int m, int n, int k, const T* alpha, const T* a_data, int lda,
                          long long a_spacing, const T* b_data, int ldb, long long b_spacing,
                          const T* beta, T* c_data, int ldc, long long c_spacing, int count) {
  Machine& machine = Machine::instance();
  const std::lock_guard lock(machine.mutex);
  if (const int error = machine.take_error("cublasGemm")) return static_cast<cublasStatus_t>(error);
  const Matrices a(a_data, op_a, m, k, lda, a_spacing);
  const Matrices b(b_data, op_b, k, n, ldb, b_spacing);
  const Matrices c(c_data, CUBLAS_OP_N, m, n, ldc, c_spacing);
  if (!a.is_valid() || !b.is_valid() || !c.is_valid() || count < 1) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  auto run = [=, alpha = *alpha, beta = *beta] {
    for (int i = 0; i < count; ++i) {
      host_gemm<T>()(CblasColMajor, a.transpose, b.transpose, m, n, k, alpha,
                     a.data + i * a.spacing, lda, b.data + i * b.spacing, ldb, beta,
                     c.data + i * c.spacing, ldc);
    }
    return true;
  };
  enqueue_with_workspace(
      machine, *reinterpret_cast<Handle*>(handle),
      {"a product", {a.buffer(count), b.buffer(count), c.buffer(count)}, std::move(run)});
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m,
                    int n, int k, const T* alpha, const T* a, int lda, const T* b, int ldb,
                    const T* beta, T* c, int ldc) {
  return gemm_batch(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1);
}

cublasStatus_t create(cublasHandle_t* handle) {
  *handle = reinterpret_cast<cublasHandle_t>(new Handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set_stream(cublasHandle_t handle, cudaStream_t stream) {
  reinterpret_cast<Handle*>(handle)->stream = stream;
  reinterpret_cast<Handle*>(handle)->workspace = {};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set_workspace(cublasHandle_t handle, void* memory, std::size_t bytes) {
  if (reinterpret_cast<std::uintptr_t>(memory) % 256 != 0) return CUBLAS_STATUS_INVALID_VALUE;
  reinterpret_cast<Handle*>(handle)->workspace = {memory, bytes};
  return CUBLAS_STATUS_SUCCESS;
}

const char* status_text(cublasStatus_t /*status*/) { return "simulated error"; }

}  // namespace
}  // namespace cohort::simulator

// The cast checks each signature against the real header's.
#define COHORT_EXPORT(function, stand_in) \
  { #function, reinterpret_cast < void*>(static_cast <decltype(&function)>(simulator::stand_in)) }

void* cohort::detail::gpu::vendor_symbol(const std::string& library, const char* name) {
  const std::map<std::string_view, void*> exports{
      COHORT_EXPORT(cublasCreate_v2, create),
      COHORT_EXPORT(cublasSetStream_v2, set_stream),
      COHORT_EXPORT(cublasSetWorkspace_v2, set_workspace),
      COHORT_EXPORT(cublasGetStatusString, status_text),
      COHORT_EXPORT(cublasSgemm_v2, gemm<float>),
      COHORT_EXPORT(cublasDgemm_v2, gemm<double>),
      COHORT_EXPORT(cublasSgemmStridedBatched, gemm_batch<float>),
      COHORT_EXPORT(cublasDgemmStridedBatched, gemm_batch<double>)};
  const auto found = exports.find(name);
  if (found == exports.end()) simulator::violation(library + " has no simulated " + name);
  return found->second;
}

bool cohort::detail::gpu::has_current_context() { return simulator::has_set_device(); }
