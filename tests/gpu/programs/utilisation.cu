// Keeps first the tensor cores and then DRAM busy, each inside an NVTX range, for tests/gpu/test_metrics.py.
#include <mma.h>
#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <cstdlib>

using namespace nvcuda::wmma;

__global__ void multiply(float *out) {
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(a, half(1.0f));
  fill_fragment(b, half(1.0f));
  fill_fragment(sum, 0.0f);
  for (int step = 0; step < 20000; step++) mma_sync(sum, a, b, sum);
  store_matrix_sync(out, sum, 16, mem_row_major);
}

__global__ void stream(float4 *values) { values[blockIdx.x * blockDim.x + threadIdx.x].x += 1; }

template <typename Launch> static void keep_busy(const char *name, Launch launch) {
  nvtxRangePushA(name);
  auto end = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (std::chrono::steady_clock::now() < end) {
    for (int count = 0; count < 10; count++) launch();
    if (cudaDeviceSynchronize()) exit(1);
  }
  nvtxRangePop();
}

int main() {
  constexpr size_t count = 1 << 26;
  float4 *values;
  if (cudaMalloc(&values, count * sizeof *values)) return 1;
  keep_busy("matmul", [&] { multiply<<<528, 512>>>(&values->x); });
  keep_busy("streaming", [&] { stream<<<count / 256, 256>>>(values); });
}
