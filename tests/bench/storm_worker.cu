// launch_storm as a worker of turns.py: each turn is one round of one of its loops.
#include <sched.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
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

static void pin(int core) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(core, &cores);
  sched_setaffinity(0, sizeof cores, &cores);
}

static void launch(cudaStream_t stream, int count) {
  for (int i = 0; i < count; i++) tick<<<1, 32, 0, stream>>>();
}

static FILE *connect_to(const char *path) {
  sockaddr_un address = {AF_UNIX};
  strncpy(address.sun_path, path, sizeof address.sun_path - 1);
  int connection = socket(AF_UNIX, SOCK_STREAM, 0);
  return connect(connection, reinterpret_cast<sockaddr *>(&address), sizeof address) ? nullptr
                                                                                     : fdopen(connection, "r");
}

int main(int, char **arguments) {
  std::vector<int> cores;  // From the last, which is the launching thread's.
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

  // Each loop does `tenths` of a round, which has this many operations.
  std::map<std::string, std::pair<int, std::function<void(int)>>> loops;
  loops["launch_ns"] = {5000, [&](int tenths) { launch(stream, 500 * tenths); }};
  loops["graph_node_ns"] = {20 * 500, [&](int tenths) {
                              for (int i = 0; i < 2 * tenths; i++) cudaGraphLaunch(replay, stream);
                            }};
  loops["nvtx_range_ns"] = {20000, [](int tenths) {
                              for (int i = 0; i < 2000 * tenths; i++) {
                                nvtxRangePushA("step");
                                nvtxRangePop();
                              }
                            }};
  loops["threaded_launch_ns"] = {THREADS * 1000, [&](int tenths) {
                                   std::vector<std::thread> threads;
                                   for (int i = 0; i < THREADS; i++) {
                                     threads.emplace_back([&, i] {
                                       pin(cores[i % cores.size()]);
                                       launch(streams[i], 100 * tenths);
                                     });
                                   }
                                   for (auto &thread : threads) thread.join();
                                 }};

  FILE *turns = connect_to(arguments[1]);
  if (!turns) return 1;
  pin(cores[0]);
  dprintf(fileno(turns), "%d\n", getpid());
  for (char measure[32]; fscanf(turns, "%31s", measure) == 1;) {
    const auto &loop = loops.at(measure);
    ns_per_op(1, 1, [&] { loop.second(1); });  // Other processes have had the core and the GPU.
    dprintf(fileno(turns), "%f\n", ns_per_op(1, loop.first, [&] { loop.second(10); }));
  }
  return cudaGetLastError() != cudaSuccess;
}
