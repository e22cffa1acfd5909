// Healthy: a plain loop that never syncs. There are 300 steps of two kernels, and `diffuse` takes nearly all the time.
#include "stopwatch.h"

constexpr int kSide = 8192;

__global__ void heat_edge(float *plate, float temperature) {
  plate[blockIdx.x * blockDim.x + threadIdx.x] = temperature;
}

__global__ void diffuse(const float *plate, float *next) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y;
  if (x == 0 || y == 0 || x == kSide - 1 || y == kSide - 1) return;
  int i = y * kSide + x;
  next[i] = 0.25f * (plate[i - 1] + plate[i + 1] + plate[i - kSide] + plate[i + kSide]);
}

int main() {
  take_turn();
  Stopwatch watch(5);
  float *plate = device_zeros<float>(kSide * kSide);
  float *next = device_zeros<float>(kSide * kSide);

  for (int step = 0; step < 300; step++) {
    watch.start_step_on(0);
    heat_edge<<<kSide / 256, 256>>>(plate, 100.0f + step);
    diffuse<<<dim3(kSide / 256, kSide), 256>>>(plate, next);
    std::swap(plate, next);
  }

  CHECK(cudaDeviceSynchronize());
  watch.report();
}
