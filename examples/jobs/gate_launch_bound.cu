// For measuring `cuhost diff`: 100 launch-bound steps of 50 layers, each of three tiny kernels.
//
// With `slower`, there are 55 layers. The host does real work before each launch, as a framework's dispatcher does, and
// not a timed wait, so that runs vary with the CPU as much as real ones do.
#include <string>
#include <unordered_map>

#include "stopwatch.h"

constexpr int kBlocks = 256;
constexpr int kSettings = 500;

static std::unordered_map<std::string, float> settings;

__global__ void scale(float *values, float factor) { values[blockIdx.x * blockDim.x + threadIdx.x] *= factor; }

__global__ void shift(float *values, float offset) { values[blockIdx.x * blockDim.x + threadIdx.x] += offset; }

__global__ void limit(float *values, float highest) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  values[i] = fminf(values[i], highest);
}

static float look_up(const std::string &operation) {
  float value = 1;
  for (int setting = 0; setting < kSettings; setting++) {
    value += settings["operations." + operation + ".setting." + std::to_string(setting)];
  }
  return value;
}

int main(int argc, char **argv) {
  int layers = has_argument(argc, argv, "slower") ? 55 : 50;
  take_turn();
  Stopwatch watch(5);
  float *values = device_zeros<float>(kBlocks * 256);

  for (int step = 0; step < 100; step++) {
    watch.start_step();
    for (int layer = 0; layer < layers; layer++) {
      scale<<<kBlocks, 256>>>(values, look_up("scale"));
      shift<<<kBlocks, 256>>>(values, look_up("shift"));
      limit<<<kBlocks, 256>>>(values, look_up("limit"));
    }
    float first;
    CHECK(cudaMemcpy(&first, values, sizeof first, cudaMemcpyDeviceToHost));
  }

  watch.report();
}
