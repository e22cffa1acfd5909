// Ten steps of y = a*x + y and a sum of y, inside NVTX ranges, with a copy in and a copy out.
// Build: nvcc -O2 -arch=native saxpy.cu -o saxpy
// Trace: cuhost --plugin kernel_stats --plugin nvtx_stats -- ./saxpy
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <vector>

constexpr int COUNT = 1 << 24, BLOCK = 256, STEPS = 10;

struct Range {
  explicit Range(const char *name) { nvtxRangePushA(name); }
  ~Range() { nvtxRangePop(); }
};

__global__ void fill(float *y, float value) { y[blockIdx.x * BLOCK + threadIdx.x] = value; }

__global__ void saxpy(float a, const float *x, float *y) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  y[i] = a * x[i] + y[i];
}

__global__ void sum(const float *y, double *total) {
  double part = 0;
  for (int i = blockIdx.x * BLOCK + threadIdx.x; i < COUNT; i += gridDim.x * BLOCK) part += y[i];
  for (int lanes = 16; lanes > 0; lanes /= 2) part += __shfl_down_sync(~0u, part, lanes);
  if (threadIdx.x % 32 == 0) atomicAdd(total, part);
}

int main() {
  std::vector<float> ones(COUNT, 1);
  float *x, *y;
  double *total, result = 0;
  {
    Range range("setup");
    cudaMalloc(&x, COUNT * sizeof(float));
    cudaMalloc(&y, COUNT * sizeof(float));
    cudaMalloc(&total, sizeof(double));
    cudaMemcpy(x, ones.data(), COUNT * sizeof(float), cudaMemcpyHostToDevice);
    fill<<<COUNT / BLOCK, BLOCK>>>(y, 1);
  }
  for (int step = 0; step < STEPS; step++) {
    Range range("step");
    {
      Range range("update");
      saxpy<<<COUNT / BLOCK, BLOCK>>>(2, x, y);
    }
    {
      Range range("reduce");
      cudaMemset(total, 0, sizeof(double));
      sum<<<1024, BLOCK>>>(y, total);
      cudaMemcpy(&result, total, sizeof(double), cudaMemcpyDeviceToHost);
    }
  }
  cudaFree(x);
  cudaFree(y);
  cudaFree(total);
  if (cudaError_t error = cudaGetLastError()) {
    fprintf(stderr, "saxpy: %s\n", cudaGetErrorString(error));
    return 1;
  }
  printf("mean of y: %g\n", result / COUNT);
}
