// Four kernels a step. `pipeline 10` gives `blur` 10% more work, for `cuhost diff` to find.
//
//   nvcc -O2 -o pipeline pipeline.cu
//   ./pipeline [EXTRA_PERCENT] [STEPS]
#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>

#include <cstdio>
#include <cstdlib>

constexpr int kBlocks = 1024;
constexpr int kThreads = 256;

__device__ void refine(float *pixels, int rounds) {
  float &pixel = pixels[blockIdx.x * blockDim.x + threadIdx.x];
  float value = pixel;
  for (int round = 0; round < rounds; ++round) {
    value = fmaf(value, 0.999f, 0.001f);
  }
  pixel = value;
}

__global__ void decode(float *pixels, int rounds) { refine(pixels, rounds); }
__global__ void blur(float *pixels, int rounds) { refine(pixels, rounds); }
__global__ void encode(float *pixels, int rounds) { refine(pixels, rounds); }
__global__ void clear(float *pixels) { pixels[blockIdx.x * blockDim.x + threadIdx.x] = 0.0f; }

int main(int argc, char **argv) {
  const int extra_percent = argc > 1 ? atoi(argv[1]) : 0;
  const int steps = argc > 2 ? atoi(argv[2]) : 100;

  float *pixels = nullptr;
  cudaError_t status = cudaMalloc(&pixels, kBlocks * kThreads * sizeof(float));
  for (int step = 0; step < steps && status == cudaSuccess; ++step) {
    nvtxRangePushA("step");
    clear<<<kBlocks, kThreads>>>(pixels);
    decode<<<kBlocks, kThreads>>>(pixels, 40000);
    blur<<<kBlocks, kThreads>>>(pixels, 160 * (100 + extra_percent));
    encode<<<kBlocks, kThreads>>>(pixels, 24000);
    status = cudaDeviceSynchronize();
    nvtxRangePop();
  }
  if (status != cudaSuccess) {
    fprintf(stderr, "pipeline: %s\n", cudaGetErrorString(status));
    return 1;
  }
  return 0;
}
