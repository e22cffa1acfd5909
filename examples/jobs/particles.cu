// A sync in the loop: each step waits for its own sample, and the GPU is idle while the host sorts it.
//
// There are 200 steps. With `cured`, the host waits for the sample of the step before, and sorts it while the GPU
// works.
#include "stopwatch.h"

constexpr int kParticles = 8 << 20;
constexpr int kSample = 8192;

__global__ void scatter(float *positions) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  positions[i] = __sinf(i % 10007 * 12.9898f);
}

__global__ void advance(float *positions, float *speeds) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float position = positions[i];
  float speed = speeds[i];
  for (int substep = 0; substep < 1000; substep++) {
    speed -= 0.001f * position * position * position;
    position += 0.001f * speed;
  }
  positions[i] = position;
  speeds[i] = speed;
}

static float median_of(float *sample) {
  std::sort(sample, sample + kSample);
  return sample[kSample / 2];
}

int main(int argc, char **argv) {
  int lag = has_argument(argc, argv, "cured") ? 1 : 0;
  take_turn();
  Stopwatch watch(5);
  float *positions = device_zeros<float>(kParticles);
  float *speeds = device_zeros<float>(kParticles);
  float *samples[2];
  cudaEvent_t copied[2];
  for (int slot = 0; slot < 2; slot++) {
    CHECK(cudaMallocHost(&samples[slot], kSample * sizeof(float)));
    CHECK(cudaEventCreateWithFlags(&copied[slot], cudaEventDisableTiming));
  }
  scatter<<<kParticles / 256, 256>>>(positions);

  float median = 0;
  for (int step = 0; step < 200; step++) {
    watch.start_step();
    advance<<<kParticles / 256, 256>>>(positions, speeds);
    CHECK(cudaMemcpyAsync(samples[step % 2], positions, kSample * sizeof(float), cudaMemcpyDeviceToHost));
    CHECK(cudaEventRecord(copied[step % 2]));
    if (step < lag) continue;
    int slot = (step - lag) % 2;
    if (lag == 0) {
      CHECK(cudaDeviceSynchronize());
    } else {
      CHECK(cudaEventSynchronize(copied[slot]));
    }
    median = median_of(samples[slot]);
  }

  CHECK(cudaDeviceSynchronize());
  std::printf("median position %.4f\n", median);
  watch.report();
}
