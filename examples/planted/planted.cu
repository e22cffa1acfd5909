// One planted problem for each finding of the diagnose plugin, and its cure.
//
//   nvcc -O2 -arch=native planted.cu -o planted -lcuda
//   cuhost --plugin diagnose -- ./planted sync_in_loop [cured]
#include <cuda.h>
#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#define CHECK(call) \
  if (int error = (call)) { \
    std::fprintf(stderr, "line %d: CUDA error %d\n", __LINE__, error); \
    std::exit(1); \
  }

constexpr int kSteps = 60;
constexpr int kBlocks = 256;
constexpr size_t kBytes = 16 << 20;

static cudaStream_t stream, side_stream;

__global__ void work(unsigned microseconds) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now - start < microseconds * 1000ull);
}

__global__ void scale(float *values, size_t count) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) values[i] *= 2;
}

static void gpu_work(unsigned microseconds) { work<<<kBlocks, 128, 0, stream>>>(microseconds); }

static void cpu_work(int microseconds) {
  auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(microseconds);
  while (std::chrono::steady_clock::now() < end) {
  }
}

template <class Step> static void loop(Step step) {
  for (int i = 0; i < kSteps; i++) {
    nvtxRangePushA("step");
    step();
    nvtxRangePop();
  }
  CHECK(cudaDeviceSynchronize());
}

static cudaGraphExec_t graph_of_tiny_kernels(int count) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < count; i++) gpu_work(3);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph, 0));
  return executable;
}

// The cure of both: one graph for the whole step.
static void one_graph_a_step() {
  cudaGraphExec_t graph = graph_of_tiny_kernels(100);
  loop([&] { CHECK(cudaGraphLaunch(graph, stream)); });
}

static void launch_bound(bool cured) {
  if (cured) return one_graph_a_step();
  loop([] {
    for (int i = 0; i < 100; i++) {
      cpu_work(5); // What a framework spends on an operator.
      gpu_work(3);
    }
  });
}

static void short_graphs(bool cured) {
  if (cured) return one_graph_a_step();
  cudaGraphExec_t graph = graph_of_tiny_kernels(2);
  loop([&] {
    for (int i = 0; i < 50; i++) {
      cpu_work(20);
      CHECK(cudaGraphLaunch(graph, stream));
    }
  });
}

static void sync_in_loop(bool cured) {
  loop([&] {
    cpu_work(700);
    gpu_work(1000);
    if (!cured) CHECK(cudaStreamSynchronize(stream));
  });
}

static void pageable_copy(bool cured) {
  std::vector<char> pageable(kBytes, 1);
  void *host = pageable.data(), *device;
  if (cured) CHECK(cudaMallocHost(&host, kBytes));
  CHECK(cudaMalloc(&device, kBytes));
  loop([&] {
    CHECK(cudaMemcpyAsync(device, host, kBytes, cudaMemcpyHostToDevice, cured ? side_stream : stream));
    gpu_work(1000);
  });
}

static void synchronous_copy(bool cured) {
  void *host, *device;
  CHECK(cudaMallocHost(&host, kBytes));
  CHECK(cudaMalloc(&device, kBytes));
  loop([&] {
    gpu_work(1000);
    CHECK(cured ? cudaMemcpyAsync(host, device, kBytes, cudaMemcpyDeviceToHost, side_stream)
                : cudaMemcpy(host, device, kBytes, cudaMemcpyDeviceToHost));
  });
}

static void allocation_in_loop(bool cured) {
  void *scratch;
  if (cured) CHECK(cudaMalloc(&scratch, 16 * kBytes));
  loop([&] {
    if (!cured) CHECK(cudaMalloc(&scratch, 16 * kBytes));
    gpu_work(300);
    if (!cured) CHECK(cudaFree(scratch));
  });
}

// Through the driver API alone.
static void module_load_in_loop(bool cured) {
  const char *ptx = R"(.version 7.0
    .target sm_75
    .address_size 64
    .visible .entry nap() { nanosleep.u32 100000; ret; })";
  CUfunction function = nullptr;
  loop([&] {
    if (!cured || !function) {
      CUmodule module;
      CHECK(cuModuleLoadData(&module, ptx));
      CHECK(cuModuleGetFunction(&function, module, "nap"));
    }
    CHECK(cuLaunchKernel(function, kBlocks, 1, 1, 32, 1, 1, 0, stream, nullptr, nullptr));
  });
}

static void small_grid(bool cured) {
  float *values;
  CHECK(cudaMalloc(&values, kBytes));
  loop([&] {
    scale<<<cured ? 4096 : 4, 256, 0, stream>>>(values, kBytes / sizeof(float));
    gpu_work(200);
  });
}

// The kernels wait for a logging callback whose result they don't need.
static void stream_dependency(bool cured) {
  cudaEvent_t computed, logged;
  CHECK(cudaEventCreateWithFlags(&computed, cudaEventDisableTiming));
  CHECK(cudaEventCreateWithFlags(&logged, cudaEventDisableTiming));
  loop([&] {
    gpu_work(1000);
    CHECK(cudaEventRecord(computed, stream));
    CHECK(cudaStreamWaitEvent(side_stream, computed));
    CHECK(cudaLaunchHostFunc(side_stream, [](void *) { cpu_work(600); }, nullptr));
    CHECK(cudaEventRecord(logged, side_stream));
    if (!cured) CHECK(cudaStreamWaitEvent(stream, logged));
  });
}

// The cure prepares every step's input ahead of the loop.
static void host_gap(bool cured) {
  if (cured) cpu_work(3000 * kSteps);
  loop([&] {
    if (!cured) cpu_work(3000);
    gpu_work(500);
  });
}

int main(int argc, char **argv) {
  const std::map<std::string, void (*)(bool)> cases = {
      {"launch_bound", launch_bound},
      {"short_graphs", short_graphs},
      {"sync_in_loop", sync_in_loop},
      {"pageable_copy", pageable_copy},
      {"synchronous_copy", synchronous_copy},
      {"allocation_in_loop", allocation_in_loop},
      {"module_load_in_loop", module_load_in_loop},
      {"small_grid", small_grid},
      {"stream_dependency", stream_dependency},
      {"host_gap", host_gap},
  };
  bool cured = argc == 3 && !std::strcmp(argv[2], "cured");
  if (argc != 2 + cured || !cases.count(argv[1])) {
    std::fprintf(stderr, "usage: planted CASE [cured]\ncases:\n");
    for (auto &entry : cases) std::fprintf(stderr, "  %s\n", entry.first.c_str());
    return 2;
  }
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaStreamCreateWithFlags(&side_stream, cudaStreamNonBlocking));
  cases.at(argv[1])(cured);
}
