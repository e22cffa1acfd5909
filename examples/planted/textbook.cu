// Kernels as a first course in CUDA has them, for the kernel_detail plugin. A name that starts with `slow_` has one of
// the usual mistakes. The others are healthy, although their samples or counters resemble those of a mistake.
//
//   nvcc -O2 -arch=native -lineinfo textbook.cu -o textbook
//   cuhost explain -- ./textbook
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>

constexpr int kThreads = 256;
constexpr int kMillion = 1 << 20;
constexpr int kCount = 64 * kMillion;
constexpr int kSide = 1024;

__device__ int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Each point is loaded once, and each centre is one address for the whole warp.
template <int kPointStride, int kAxisStride> __device__ float nearest(const float *points, const float *centres) {
  float best = 1e30f;
  for (int centre = 0; centre < 8; centre++) {
    float sum = 0;
    for (int axis = 0; axis < 32; axis++) {
      float gap = points[thread_index() * kPointStride + axis * kAxisStride] - centres[centre * 32 + axis];
      sum += gap * gap;
    }
    best = fminf(best, sum);
  }
  return best;
}

__global__ void slow_nearest(const float *a, const float *b, float *out) { out[thread_index()] = nearest<32, 1>(a, b); }

__global__ void nearest_by_axis(const float *a, const float *b, float *out) {
  out[thread_index()] = nearest<1, kMillion>(a, b);
}

__global__ void slow_matvec(const float *matrix, const float *vector, float *out) {
  float sum = 0;
  for (int k = 0; k < 256; k++) sum += matrix[thread_index() * 256 + k] * vector[k];
  out[thread_index()] = sum;
}

__global__ void matvec(const float *matrix, const float *vector, float *out) {
  float sum = 0;
  for (int k = 0; k < 256; k++) sum += matrix[k * (kMillion / 4) + thread_index()] * vector[k];
  out[thread_index()] = sum;
}

__device__ void multiply(const float *left, const float *right, float *out, int row, int column) {
  float sum = 0;
  for (int k = 0; k < kSide; k++) sum += left[row * kSide + k] * right[k * kSide + column];
  out[row * kSide + column] = sum;
}

__global__ void slow_matmul(const float *left, const float *right, float *out) {
  multiply(left, right, out, thread_index() % kSide, thread_index() / kSide);
}

__global__ void matmul(const float *left, const float *right, float *out) {
  multiply(left, right, out, thread_index() / kSide, thread_index() % kSide);
}

struct Particle {
  float position[3], speed[3], mass, charge;
};

__global__ void slow_structs(const float *, const float *, float *out) {
  Particle &particle = reinterpret_cast<Particle *>(out)[thread_index()];
  particle.position[0] += 0.1f * particle.speed[0];
}

__global__ void slow_gather(const float *in, const float *, float *out) {
  out[thread_index()] = in[thread_index() * 2654435761u % kCount];
}

// Its 16 MiB fit in the L2 cache.
__global__ void cached_sum(const float *in, const float *, float *out) {
  float sum = 0;
#pragma unroll 32
  for (int k = 0; k < 256; k++) sum += in[(thread_index() + k * 7 * 16384) % (4 * kMillion)];
  out[thread_index()] = sum;
}

__global__ void filter(const float *in, const float *weights, float *out) {
  float sum = 0;
  for (int k = 0; k < 256; k++) sum += in[thread_index() + k] * weights[k];
  out[thread_index()] = sum;
}

// So many accesses at once queue, although all are coalesced.
__global__ void unrolled_copy(const float *in, const float *, float *out) {
  int first = blockIdx.x * 16 * kThreads + threadIdx.x;
  float values[16];
  for (int k = 0; k < 16; k++) values[k] = in[first + k * kThreads];
  for (int k = 0; k < 16; k++) out[first + k * kThreads] = values[k];
}

__global__ void slow_sigmoid(const float *in, const float *, float *out) {
  float x = in[thread_index()];
  for (int turn = 0; turn < 60; turn++) x = 0.5 + 1.0 / (1.0 + exp(-0.3 * x));
  out[thread_index()] = x;
}

__global__ void sigmoid(const float *in, const float *, float *out) {
  float x = in[thread_index()];
  for (int turn = 0; turn < 60; turn++) x = 0.5f + 1.0f / (1.0f + expf(-0.3f * x));
  out[thread_index()] = x;
}

__global__ void slow_gelu(const float *in, const float *, float *out) {
  float x = in[thread_index()];
  out[thread_index()] = 0.5 * x * (1.0 + tanh(0.7978845608 * (x + 0.044715 * pow(x, 3.0))));
}

// The literals are doubles, but memory hides their cost.
__global__ void scale(const float *in, const float *, float *out) {
  out[thread_index()] = in[thread_index()] * 0.5001 + 0.1;
}

__global__ void series_of_doubles(const float *in, const float *, float *out) {
  double x = in[thread_index()], sum = 0;
  for (int k = 1; k < 64; k++) sum += sin(k * x) / k;
  reinterpret_cast<double *>(out)[thread_index()] = sum;
}

__global__ void integral_of_doubles(const float *, const float *, float *out) {
  double sum = 0;
  for (int k = 0; k < 128; k++) {
    double x = (thread_index() * 128 + k + 0.5) / (128.0 * kMillion);
    sum += 4 / (1 + x * x);
  }
  out[thread_index()] = sum;
}

__global__ void scramble(float *values) { values[thread_index()] = (thread_index() * 2654435761u >> 8) / 16777216.f; }

struct Case {
  void (*kernel)(const float *, const float *, float *);
  int threads;
};

const Case kCases[] = {
    {slow_nearest, kMillion},      {nearest_by_axis, kMillion},     {slow_matvec, kMillion / 4},
    {matvec, kMillion / 4},        {slow_matmul, kMillion},         {matmul, kMillion},
    {slow_structs, 8 * kMillion},  {slow_gather, 8 * kMillion},     {cached_sum, kMillion},
    {filter, 2 * kMillion},        {unrolled_copy, 4 * kMillion},   {slow_sigmoid, kMillion},
    {sigmoid, kMillion},           {slow_gelu, 32 * kMillion},      {scale, 32 * kMillion},
    {series_of_doubles, kMillion}, {integral_of_doubles, kMillion},
};

int main() {
  float *arrays[3];
  for (float *&array : arrays) {
    cudaMalloc(&array, kCount * sizeof(float));
    scramble<<<kCount / kThreads, kThreads>>>(array);
  }
  int steps = std::getenv("STEPS") ? std::atoi(std::getenv("STEPS")) : 100;
  for (int step = 0; step < steps; step++)
    for (const Case &each : kCases) each.kernel<<<each.threads / kThreads, kThreads>>>(arrays[0], arrays[1], arrays[2]);
  cudaError_t error = cudaDeviceSynchronize();
  std::puts(cudaGetErrorString(error));
  return error != cudaSuccess;
}
