// For measuring `cuhost diff`: 100 GPU-bound steps, each with kernels bound by arithmetic and by memory.
//
// With `slower`, the same kernels work on 10% more values.
#include "stopwatch.h"

__global__ void iterate(float *values) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = values[i];
  for (int round = 0; round < 400; round++) value = 3.9f * value * (1 - value);
  values[i] = value;
}

__global__ void blend(float *average, const float *values) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  average[i] = 0.9f * average[i] + 0.1f * values[i];
}

__global__ void perturb(float *values, const float *average) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] = 0.5f * average[i] + 0.0001f * (i % 4096 + 1);
}

int main(int argc, char **argv) {
  int blocks = has_argument(argc, argv, "slower") ? 275000 : 250000;
  take_turn();
  Stopwatch watch(5);
  float *values = device_zeros<float>(blocks * 256);
  float *average = device_zeros<float>(blocks * 256);

  for (int step = 0; step < 100; step++) {
    watch.start_step_on(0);
    for (int pass = 0; pass < 3; pass++) {
      perturb<<<blocks, 256>>>(values, average);
      iterate<<<blocks, 256>>>(values);
    }
    blend<<<blocks, 256>>>(average, values);
  }

  CHECK(cudaDeviceSynchronize());
  watch.report();
}
