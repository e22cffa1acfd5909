// Healthy: three streams upload, transform and download chunks at the same time.
//
// There are 60 steps. Both copies hide behind `transform`, so a step takes as long as that kernel alone.
#include "stopwatch.h"

constexpr int kValues = 4 << 20;
constexpr size_t kBytes = kValues * sizeof(float);
constexpr int kSlots = 3;

// The buffers of one chunk in flight, and the events that pass it from stream to stream.
struct Slot {
  float *host;
  float *device;
  cudaEvent_t uploaded;
  cudaEvent_t transformed;
  cudaEvent_t downloaded;
};

__global__ void transform(float *values) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = values[i];
  for (int round = 0; round < 20000; round++) value = 0.999f * value + 0.001f;
  values[i] = value;
}

static Slot new_slot() {
  Slot slot;
  CHECK(cudaMallocHost(&slot.host, kBytes));
  std::memset(slot.host, 0, kBytes);
  CHECK(cudaMalloc(&slot.device, kBytes));
  CHECK(cudaEventCreateWithFlags(&slot.uploaded, cudaEventDisableTiming));
  CHECK(cudaEventCreateWithFlags(&slot.transformed, cudaEventDisableTiming));
  CHECK(cudaEventCreateWithFlags(&slot.downloaded, cudaEventDisableTiming));
  return slot;
}

int main() {
  take_turn();
  Stopwatch watch(5);
  cudaStream_t upload, compute, download;
  CHECK(cudaStreamCreate(&upload));
  CHECK(cudaStreamCreate(&compute));
  CHECK(cudaStreamCreate(&download));
  Slot slots[kSlots];
  for (Slot &slot : slots) slot = new_slot();

  for (int step = 0; step < 60; step++) {
    watch.start_step_on(compute);
    Slot &slot = slots[step % kSlots];
    if (step >= kSlots) CHECK(cudaEventSynchronize(slot.downloaded));
    CHECK(cudaMemcpyAsync(slot.device, slot.host, kBytes, cudaMemcpyHostToDevice, upload));
    CHECK(cudaEventRecord(slot.uploaded, upload));

    CHECK(cudaStreamWaitEvent(compute, slot.uploaded));
    transform<<<kValues / 256, 256, 0, compute>>>(slot.device);
    CHECK(cudaEventRecord(slot.transformed, compute));

    CHECK(cudaStreamWaitEvent(download, slot.transformed));
    CHECK(cudaMemcpyAsync(slot.host, slot.device, kBytes, cudaMemcpyDeviceToHost, download));
    CHECK(cudaEventRecord(slot.downloaded, download));
  }

  CHECK(cudaDeviceSynchronize());
  watch.report();
}
