// launch_storm as a worker of turns.py: each turn times one of its loops.
#include <sched.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <ctime>
#include <functional>
#include <map>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#define main whole_storm
#include "../../examples/workloads/launch_storm.cu"
#undef main

constexpr int THREADS = 8;

struct Loop {
  int rounds_in_a_turn, operations_in_a_round;
  std::function<void(int)> run;
};

static void pin(int core) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(core, &cores);
  sched_setaffinity(0, sizeof cores, &cores);
}

static void launch(cudaStream_t stream, int count) {
  for (int i = 0; i < count; i++) tick<<<1, 32, 0, stream>>>();
}

// The clock that the collector reads.
static void read_clock() {
#ifdef __x86_64__
  asm volatile("rdtsc" ::: "rax", "rdx");
#else
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
#endif
}

static FILE *connect_to(const char *path) {
  sockaddr_un address = {AF_UNIX};
  strncpy(address.sun_path, path, sizeof address.sun_path - 1);
  int connection = socket(AF_UNIX, SOCK_STREAM, 0);
  return connect(connection, reinterpret_cast<sockaddr *>(&address), sizeof address) ? nullptr
                                                                                     : fdopen(connection, "r");
}

int main(int, char **arguments) {
  std::vector<int> cores; // From the last, which is the launching thread's.
  std::istringstream list(arguments[3]);
  for (std::string core; std::getline(list, core, ',');) cores.insert(cores.begin(), std::stoi(core));

  cudaStream_t streams[THREADS];
  for (auto &stream : streams) cudaStreamCreate(&stream);
  cudaStream_t stream = streams[0];
  launch(stream, 2000);
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  launch(stream, 500);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&replay, graph, 0);
  cudaGraphLaunch(replay, stream);
  cudaDeviceSynchronize();

  // A round is that of launch_storm, and ends with a synchronisation. Each function does `tenths` of one.
  auto launches = [&](int tenths) { launch(stream, 500 * tenths); };
  auto replays = [&](int tenths) {
    for (int i = 0; i < 2 * tenths; i++) cudaGraphLaunch(replay, stream);
  };
  auto ranges = [](int tenths) {
    for (int i = 0; i < 2000 * tenths; i++) {
      nvtxRangePushA("step");
      nvtxRangePop();
    }
  };
  // The least that any tracer must do for a range.
  auto clock_pairs = [](int tenths) {
    for (int i = 0; i < 2 * 2000 * tenths; i++) read_clock();
  };
  auto threaded_launches = [&](int tenths) {
    std::vector<std::thread> threads;
    for (int i = 0; i < THREADS; i++) {
      threads.emplace_back([&, i] {
        pin(cores[i % cores.size()]);
        launch(streams[i], 100 * tenths);
      });
    }
    for (auto &thread : threads) thread.join();
  };
  const std::map<std::string, Loop> loops = {
      {"launch_ns", {1, 5000, launches}},
      {"graph_node_ns", {4, 20 * 500, replays}}, // Enough records to fill any of the buffers.
      {"nvtx_range_ns", {5, 20000, ranges}},
      {"two_clock_readings_ns", {5, 20000, clock_pairs}},
      {"threaded_launch_ns", {1, THREADS * 1000, threaded_launches}}};

  FILE *turns = connect_to(arguments[1]);
  if (!turns) return 1;
  pin(cores[0]);
  dprintf(fileno(turns), "%d\n", getpid());
  for (char measure[32]; fscanf(turns, "%31s", measure) == 1;) {
    const auto &loop = loops.at(measure);
    ns_per_op(1, 1, [&] { loop.run(1); }); // Other processes have had the core and the GPU.
    dprintf(fileno(turns), "%f\n", ns_per_op(loop.rounds_in_a_turn, loop.operations_in_a_round, [&] { loop.run(10); }));
  }
  return cudaGetLastError() != cudaSuccess;
}
