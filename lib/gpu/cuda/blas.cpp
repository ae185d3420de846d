#include <cublas_v2.h>

#include <mutex>

#include "core/error/report.hpp"
#include "gpu/cuda/libraries.hpp"
#include "gpu/driver.hpp"

namespace cohort::detail::gpu::driver {
namespace {

template <class Function>
Function* load(const char* name) {
  return reinterpret_cast<Function*>(
      vendor_symbol(fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR), name));
}

#define COHORT_LOAD(function) load<decltype(function)>(#function)

/// What NVIDIA recommends from Hopper on, and more than enough for older GPUs.
constexpr std::size_t workspace_bytes = std::size_t{32} << 20;

/// One handle serves all streams. Its default math mode keeps float32 products in full precision.
class Cublas {
 public:
  Cublas() { check(COHORT_LOAD(cublasCreate_v2)(&handle_), "cublasCreate"); }

  void multiply(const Products& products, Stream stream) {
    const auto lock = lock_with_workspace(stream);
    check(set_stream_(handle_, static_cast<cudaStream_t>(stream.handle)), "cublasSetStream");
    check(set_workspace_(handle_, workspace_.data.get(), workspace_bytes), "cublasSetWorkspace");
    if (products.dtype == DType::float32) {
      run<float>(products, sgemm_, sgemm_batch_);
    } else {
      run<double>(products, dgemm_, dgemm_batch_);
    }
  }

 private:
  void check(cublasStatus_t status, const char* call) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    fail<DeviceError>("cuda: {} failed: {}", call, status_text_(status));
  }

  /// With its own workspace, cuBLAS may choose another algorithm while a second stream is active,
  /// and so give other bits. The pool keeps the last stream's until that stream is done with it.
  std::unique_lock<std::mutex> lock_with_workspace(Stream stream) {
    const std::uint64_t id = stream_id(stream);
    std::unique_lock lock(mutex_);
    if (!workspace_.data || id != workspace_stream_) {
      workspace_ = {};
      lock.unlock();  // An allocation may wait, and run continuations meanwhile.
      Block fresh = gpu::allocate(workspace_bytes, stream);
      lock.lock();
      workspace_ = std::move(fresh);
      workspace_stream_ = id;
    }
    record_use(workspace_, stream);
    return lock;
  }

  /// cuBLAS is column-major, so it computes the transpose of c as that of b times that of a.
  template <class T, class Single, class Batch>
  void run(const Products& p, Single* single, Batch* batch) const {
    const T one = 1;
    const T beta = p.accumulate ? 1 : 0;
    const cublasOperation_t op_a = p.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cublasOperation_t op_b = p.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const auto* a = static_cast<const T*>(p.a.data);
    const auto* b = static_cast<const T*>(p.b.data);
    auto* c = static_cast<T*>(p.c);
    if (p.count == 1) {
      check(single(handle_, op_b, op_a, p.n, p.m, p.k, &one, b, p.b.leading, a, p.a.leading, &beta,
                   c, p.n),
            "cublasGemm");
    } else {
      check(batch(handle_, op_b, op_a, p.n, p.m, p.k, &one, b, p.b.leading, p.b.spacing, a,
                  p.a.leading, p.a.spacing, &beta, c, p.n, std::int64_t{p.m} * p.n, p.count),
            "cublasGemmStridedBatched");
    }
  }

  decltype(&cublasGetStatusString) status_text_ = COHORT_LOAD(cublasGetStatusString);
  decltype(&cublasSetStream_v2) set_stream_ = COHORT_LOAD(cublasSetStream_v2);
  decltype(&cublasSetWorkspace_v2) set_workspace_ = COHORT_LOAD(cublasSetWorkspace_v2);
  decltype(&cublasSgemm_v2) sgemm_ = COHORT_LOAD(cublasSgemm_v2);
  decltype(&cublasDgemm_v2) dgemm_ = COHORT_LOAD(cublasDgemm_v2);
  decltype(&cublasSgemmStridedBatched) sgemm_batch_ = COHORT_LOAD(cublasSgemmStridedBatched);
  decltype(&cublasDgemmStridedBatched) dgemm_batch_ = COHORT_LOAD(cublasDgemmStridedBatched);
  std::mutex mutex_;
  cublasHandle_t handle_ = nullptr;
  Block workspace_;
  std::uint64_t workspace_stream_ = 0;
};

}  // namespace

void multiply(const Products& products, Stream stream) {
  bind();
  static auto* const cublas = new Cublas;  // Never destroyed: that would wait for the GPU at exit.
  cublas->multiply(products, stream);
}

}  // namespace cohort::detail::gpu::driver
