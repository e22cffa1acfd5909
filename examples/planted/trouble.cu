// What the flight_recorder plugin is for: a slow step, a stall, a fault and a crash. Every kernel ends by itself.
//
//   nvcc -O2 -arch=native trouble.cu -o trouble
//   cuhost --plugin flight_recorder --stall-timeout 1s -- ./trouble stall
#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <string>

__device__ void spin(unsigned microseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now - start < microseconds * 1000ull);
}

__global__ void healthy(unsigned microseconds) { spin(microseconds); }
__global__ void wait_for_peer() { spin(4000000); }
__global__ void write_through(int *pointer) { *pointer = 1; }

int main(int argc, char **argv) {
  std::string trouble = argc == 2 ? argv[1] : "";
  if (trouble != "slow" && trouble != "stall" && trouble != "fault" && trouble != "crash" && trouble != "none") {
    std::fprintf(stderr, "usage: trouble slow|stall|fault|crash|none\n");
    return 2;
  }
  cudaFree(nullptr);
  for (int step = 0; step < 60; step++) {
    bool now = step == 50;
    nvtxRangePushA("step");
    healthy<<<1, 32>>>(now && trouble == "slow" ? 400000 : 10000);
    nvtxRangePushA("exchange");
    if (now && trouble == "stall") wait_for_peer<<<1, 32>>>();
    if (now && trouble == "fault") write_through<<<1, 1>>>(nullptr);
    nvtxRangePop();
    healthy<<<1, 32>>>(100);
    if (now && trouble == "crash") kill(getpid(), SIGKILL);
    if (cudaError_t error = cudaDeviceSynchronize()) {
      std::fprintf(stderr, "step %d: %s\n", step, cudaGetErrorString(error));
      return 1;
    }
    nvtxRangePop();
  }
}
