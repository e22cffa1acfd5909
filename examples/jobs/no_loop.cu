// No steps: three kernels run once each to measure the Mandelbrot set's area. `escape` takes nearly all the GPU's time.
#include "stopwatch.h"

constexpr int kSide = 8192;
constexpr int kPoints = kSide * kSide;
constexpr int kRounds = 20000;

__global__ void lay_out(float2 *points) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  points[i] = make_float2(3.0f * (i % kSide) / kSide - 2.0f, 3.0f * (i / kSide) / kSide - 1.5f);
}

__global__ void escape(const float2 *points, int *rounds) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float2 point = points[i];
  float2 z = point;
  int round = 0;
  while (round < kRounds && z.x * z.x + z.y * z.y < 4) {
    z = make_float2(z.x * z.x - z.y * z.y + point.x, 2 * z.x * z.y + point.y);
    round++;
  }
  rounds[i] = round;
}

__global__ void count_inside(const int *rounds, int *total) {
  int inside = __syncthreads_count(rounds[blockIdx.x * blockDim.x + threadIdx.x] == kRounds);
  if (threadIdx.x == 0) atomicAdd(total, inside);
}

int main() {
  take_turn();
  Stopwatch watch(0);
  float2 *points = device_zeros<float2>(kPoints);
  int *rounds = device_zeros<int>(kPoints);
  int *total = device_zeros<int>(1);

  lay_out<<<kPoints / 256, 256>>>(points);
  escape<<<kPoints / 256, 256>>>(points, rounds);
  count_inside<<<kPoints / 256, 256>>>(rounds, total);

  int inside;
  CHECK(cudaMemcpy(&inside, total, sizeof inside, cudaMemcpyDeviceToHost));
  std::printf("area %.4f\n", 9.0 * inside / kPoints);
  watch.report();
}
