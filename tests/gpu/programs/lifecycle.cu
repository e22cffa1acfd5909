// The ways in which a program launches, resets, forks and leaves. Its argument picks one.
#include <cuda.h>
#include <cuda_profiler_api.h>
#include <nvtx3/nvToolsExt.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <map>
#include <string>
#include <thread>
#include <vector>

#define KERNEL(name) \
  extern "C" __global__ void name() {}
KERNEL(runtime)
KERNEL(driver)
KERNEL(extended)
KERNEL(cooperative)
KERNEL(per_thread)
KERNEL(worker)
KERNEL(parent)
KERNEL(after_reset)
KERNEL(inside)
KERNEL(outside)
KERNEL(background)
KERNEL(captured)
KERNEL(nested)

extern "C" decltype(cuLaunchKernel) cuLaunchKernel_ptsz;

static CUfunction function_of(void (*kernel)()) {
  CUfunction function;
  cudaGetFuncBySymbol(&function, reinterpret_cast<void *>(kernel));
  return function;
}

static void forms() {
  runtime<<<1, 1>>>();
  cuLaunchKernel(function_of(driver), 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr);
  CUlaunchConfig config = {1, 1, 1, 1, 1, 1};
  cuLaunchKernelEx(&config, function_of(extended), nullptr, nullptr);
  cudaLaunchCooperativeKernel(reinterpret_cast<void *>(cooperative), 1, 1, nullptr);
  cuLaunchKernel_ptsz(function_of(per_thread), 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr);
}

static void processes() {
  if (fork() == 0) {
    worker<<<1, 1>>>();
    _exit(cudaDeviceSynchronize());
  }
  parent<<<1, 1>>>();
  if (fork() == 0) _exit(0);
  if (fork() == 0) execlp("true", "true", nullptr);
  while (wait(nullptr) > 0) {
  }
  cudaDeviceReset();
  after_reset<<<1, 1>>>();
  cudaDeviceSynchronize();
  execl("/proc/self/exe", "lifecycle", "forms", nullptr);
}

static void windows() {
  std::atomic<bool> done{false};
  std::vector<std::thread> threads;
  cudaFree(nullptr);
  for (int thread = 0; thread < 8; thread++) {
    threads.emplace_back([&] {
      while (!done) {
        for (int launch = 0; launch < 20; launch++) background<<<1, 1, 0, cudaStreamPerThread>>>();
        cudaStreamSynchronize(cudaStreamPerThread);
      }
    });
  }
  for (int window = 0; window < 100; window++) {
    cudaProfilerStart();
    inside<<<1, 1, 0, cudaStreamPerThread>>>();
    cudaProfilerStop();
    outside<<<1, 1, 0, cudaStreamPerThread>>>();
  }
  done = true;
  for (auto &thread : threads) thread.join();
}

static cudaGraph_t capture(cudaStream_t stream, const char *range, void (*kernel)()) {
  cudaGraph_t graph;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  nvtxRangePushA(range);
  kernel<<<1, 1, 0, stream>>>();
  usleep(250000); // The collector flushes meanwhile.
  nvtxRangePop();
  cudaStreamEndCapture(stream, &graph);
  return graph;
}

// A graph with a child graph is captured and instantiated before the window opens.
static void graphs() {
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  cudaGraph_t graph = capture(stream, "top", captured);
  cudaGraphNode_t node;
  cudaGraphAddChildGraphNode(&node, graph, nullptr, 0, capture(stream, "child", nested));
  cudaGraphExec_t replay;
  cudaGraphInstantiate(&replay, graph, 0);
  cudaGraphDestroy(graph);
  cudaGraphLaunch(replay, stream);
  nvtxRangePushA("measured");
  for (int round = 0; round < 5; round++) cudaGraphLaunch(replay, stream);
  nvtxRangePop();
  cudaGraphLaunch(replay, stream);
}

// Launches until the file `stop` appears.
static void serve() {
  for (int round = 0; access("stop", F_OK) != 0; round++) {
    for (int launch = 0; launch < 100; launch++) background<<<1, 1>>>();
    cudaDeviceSynchronize();
    if (round == 0) fclose(fopen("running", "w"));
    usleep(1000);
  }
}

static void crowd() {
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 8; thread++) threads.emplace_back(serve);
  for (auto &thread : threads) thread.join();
}

int main(int, char **arguments) {
  std::map<std::string, void (*)()> parts = {{"forms", forms},   {"processes", processes}, {"windows", windows},
                                             {"graphs", graphs}, {"serve", serve},         {"crowd", crowd}};
  parts.at(arguments[1])();
  cudaDeviceSynchronize();
  puts(cudaGetErrorName(cudaGetLastError()));
}
