// Replays a graph of 500 kernels, a copy and a memset. After each tenth of the run it prints a JSON line of the
// memory in use: the GPU's, its own and its parent's. The argument is the number of kernels.
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <string>

__global__ void tick() {}

long resident_bytes(pid_t pid) {
  long size = 0, pages = 0;
  std::ifstream("/proc/" + std::to_string(pid) + "/statm") >> size >> pages;
  return pages * getpagesize();
}

int main(int, char **argv) {
  const int kernels = 500;
  char *memory;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaMalloc(&memory, 2048);
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  cudaMemsetAsync(memory, 0, 1024, stream);
  for (int i = 0; i < kernels; i++) tick<<<1, 32, 0, stream>>>();
  cudaMemcpyAsync(memory + 1024, memory, 1024, cudaMemcpyDeviceToDevice, stream);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&replay, graph, 0);

  for (int tenth = 0; tenth < 10; tenth++) {
    for (long i = 1; i <= std::stol(argv[1]) / kernels / 10; i++) {
      cudaGraphLaunch(replay, stream);
      if (i % 100 == 0) cudaStreamSynchronize(stream);
    }
    cudaStreamSynchronize(stream);
    size_t free, total;
    cudaMemGetInfo(&free, &total);
    printf("{\"gpu\":%zu,\"app\":%ld,\"cuhost\":%ld}\n", total - free, resident_bytes(getpid()),
           resident_bytes(getppid()));
  }
  return cudaGetLastError() != cudaSuccess;
}
