// Healthy: programmatic dependent launch, which needs compute capability 9.0.
//
// There are 100 steps. `produce` works for 1 ms, and `consume` for 20 us. But `consume` starts early and waits, so both
// last about 1 ms, and their sum is twice the step.
#include "stopwatch.h"

// Both grids must fit on the GPU at once.
constexpr int kBlocks = 264;
constexpr int kThreads = 256;

__device__ void work_for(unsigned microseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start) : : "memory");
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) : : "memory");
  } while (now - start < microseconds * 1000ull);
}

__global__ void produce() {
  cudaTriggerProgrammaticLaunchCompletion();
  work_for(1000);
}

__global__ void consume() {
  cudaGridDependencySynchronize();
  work_for(20);
}

int main() {
  take_turn();
  Stopwatch watch(5);
  cudaStream_t stream;
  CHECK(cudaStreamCreate(&stream));

  cudaLaunchAttribute start_early = {};
  start_early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  start_early.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(kBlocks);
  config.blockDim = dim3(kThreads);
  config.stream = stream;
  config.attrs = &start_early;
  config.numAttrs = 1;

  for (int step = 0; step < 100; step++) {
    watch.start_step_on(stream);
    produce<<<kBlocks, kThreads, 0, stream>>>();
    CHECK(cudaLaunchKernelEx(&config, consume));
  }

  CHECK(cudaDeviceSynchronize());
  watch.report();
}
