// Small programs for test_capture.py, picked by the first argument.
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

// Their header is a separate package in some installations of CUDA.
extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();

__global__ void inside() {}
__global__ void outside() {}

__global__ void spin(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {
  }
}

void launch(void (*kernel)(), int count, cudaStream_t stream = 0) {
  for (int i = 0; i < count; i++) kernel<<<1, 1, 0, stream>>>();
}

// Rounds of 50 kernels until a signal comes, for a minute at most.
void rounds() {
  cudaFree(nullptr);
  printf("%d\n", getpid());
  for (int round = 0; round < 60000; round++) {
    launch(inside, 50);
    cudaDeviceSynchronize();
    puts("round");
    usleep(1000);
  }
}

void crash() {
  launch(inside, 1000);
  cudaDeviceSynchronize();
  sleep(1);
  launch(outside, 10);
  raise(SIGKILL);
}

// Keeps 20 kernels of about a millisecond queued for three seconds, prints how many had finished after two, and dies.
void never_idle() {
  cudaEvent_t ends[20];
  for (auto &end : ends) cudaEventCreate(&end);
  auto began = std::chrono::steady_clock::now();
  auto seconds = [&] { return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count(); };
  int finished_early = 0;
  for (int launched = 0; seconds() < 3; launched++) {
    cudaEventSynchronize(ends[launched % 20]);
    if (seconds() < 2) finished_early = launched - 20;
    spin<<<1, 1>>>(2'000'000);
    cudaEventRecord(ends[launched % 20]);
  }
  printf("%d\n", finished_early);
  raise(SIGKILL);
}

// Work is still in flight at each stop.
void windows() {
  for (int step = 0; step < 4; step++) {
    launch(outside, 7);
    cudaProfilerStart();
    nvtxRangePushA("step");
    spin<<<1, 1>>>(20'000'000);
    launch(inside, 100);
    nvtxRangePop();
    cudaProfilerStop();
    launch(outside, 7);
  }
}

// 3 kernels and a copy, captured inside a range and replayed 10 times.
void graph() {
  cudaStream_t stream;
  cudaGraph_t captured;
  cudaGraphExec_t replay;
  char *memory;
  cudaStreamCreate(&stream);
  cudaMalloc(&memory, 2 << 20);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  nvtxRangePushA("captured");
  launch(inside, 2, stream);
  nvtxRangePop();
  cudaMemcpyAsync(memory, memory + (1 << 20), 1 << 20, cudaMemcpyDeviceToDevice, stream);
  launch(outside, 1, stream);
  cudaStreamEndCapture(stream, &captured);
  nvtxRangePushA("instantiate");
  cudaGraphInstantiate(&replay, captured, 0);
  nvtxRangePop();
  cudaGraphDestroy(captured);
  for (int i = 0; i < 10; i++) cudaGraphLaunch(replay, stream);
}

void threads() {
  nvtxRangePushA("held");
  std::thread([] { launch(inside, 5); }).join();
  nvtxRangePop();
  nvtxRangeId_t request = nvtxRangeStartA("request");
  std::thread([request] {
    launch(inside, 3);
    nvtxRangeEnd(request);
  }).join();
  launch(outside, 1);
}

int main(int argc, char **argv) {
  setvbuf(stdout, nullptr, _IONBF, 0);
  std::string mode = argv[1];
  if (mode == "rounds") rounds();
  if (mode == "crash") crash();
  if (mode == "never_idle") never_idle();
  if (mode == "windows") windows();
  if (mode == "graph") graph();
  if (mode == "threads") threads();
  if (mode == "stall") spin<<<1, 1>>>(3'000'000'000);
  if (mode == "burst") launch(inside, atoi(argv[2]));
  return cudaDeviceSynchronize();
}
