// Stands in for a BLAS whose function for the thread count is SETTER, when it is preloaded.

#include <cstdio>

extern "C" {

[[gnu::visibility("default")]] void cblas_sgemm() {}

[[gnu::visibility("default")]] void set_threads(COUNT threads) asm(SETTER);

void set_threads(COUNT threads) {
  std::printf("the BLAS has %lld threads\n", static_cast<long long>(threads));
}
}
