// Keeps the GPU in one state until the file `stop` appears, for half a minute at most. Its argument picks the state.
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>

extern "C" __global__ void spin(long long cycles) {
  long long start = clock64();
  while (clock64() - start < cycles) {
  }
}

int main(int, char **arguments) {
  std::string state = arguments[1];
  spin<<<1, 1>>>(1);
  cudaDeviceSynchronize();
  printf("%d\n", getpid());
  fflush(stdout);
  if (state == "brief") return 0;
  if (state == "hung") spin<<<1, 1>>>(20'000'000'000);

  auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  while (access("stop", F_OK) != 0 && std::chrono::steady_clock::now() < deadline) {
    if (state == "idle") usleep(10000);
    if (state == "computing") spin<<<1, 1>>>(5'000'000);
    if (state == "launching")
      for (int launch = 0; launch < 100; launch++) spin<<<1, 1>>>(1);
    cudaDeviceSynchronize();
  }
}
