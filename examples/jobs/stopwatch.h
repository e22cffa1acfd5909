// What the C++ jobs share: checking errors, taking turns on the GPU, and timing their own steps.
#pragma once

#include <cuda_runtime.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <vector>

#define CHECK(call) check((call), __FILE__, __LINE__)

inline void check(cudaError_t error, const char *file, int line) {
  if (error != cudaSuccess) {
    std::fprintf(stderr, "%s:%d: %s\n", file, line, cudaGetErrorString(error));
    std::exit(1);
  }
}

inline bool has_argument(int argc, char **argv, const char *word) { return argc > 1 && !std::strcmp(argv[1], word); }

// Waits for the lock file that JOB_LOCK names, if any, and holds it until the process ends.
inline void take_turn() {
  const char *path = std::getenv("JOB_LOCK");
  if (path == nullptr) return;
  int lock = open(path, O_RDWR | O_CREAT, 0600);
  if (flock(lock, LOCK_EX) != 0) {
    std::perror(path);
    std::exit(1);
  }
  // A job that hangs must not keep the others from their turns.
  alarm(20);
}

// Times a loop from the start of one step to the start of the next. A loop uses one of the two `start_step` methods.
class Stopwatch {
public:
  explicit Stopwatch(size_t warm_up) : warm_up_(warm_up) {}

  // Reads the host's clock, which suits a loop that waits for the GPU.
  void start_step() { host_starts_.push_back(Clock::now()); }

  // Records an event, which suits a loop whose host runs ahead.
  void start_step_on(cudaStream_t stream) {
    start_step();
    cudaEvent_t event;
    CHECK(cudaEventCreate(&event));
    CHECK(cudaEventRecord(event, stream));
    events_.push_back(event);
  }

  // Prints the job's answer as one line of JSON. The GPU must have finished.
  void report() const {
    CHECK(cudaGetLastError());
    double total_ms = Milliseconds(Clock::now() - created_).count();
    std::vector<double> steady;
    for (size_t step = warm_up_; step + 1 < host_starts_.size(); step++) steady.push_back(step_ms(step));
    if (steady.empty()) {
      std::printf("{\"steps\": 0, \"step_ms\": null, \"mean_ms\": null, \"total_ms\": %.1f}\n", total_ms);
      return;
    }
    std::sort(steady.begin(), steady.end());
    double median = (steady[(steady.size() - 1) / 2] + steady[steady.size() / 2]) / 2;
    double mean = std::accumulate(steady.begin(), steady.end(), 0.0) / steady.size();
    std::printf("{\"steps\": %zu, \"step_ms\": %.4f, \"mean_ms\": %.4f, \"total_ms\": %.1f}\n", host_starts_.size(),
                median, mean, total_ms);
  }

private:
  using Clock = std::chrono::steady_clock;
  using Milliseconds = std::chrono::duration<double, std::milli>;

  double step_ms(size_t step) const {
    if (events_.empty()) return Milliseconds(host_starts_[step + 1] - host_starts_[step]).count();
    float elapsed;
    CHECK(cudaEventElapsedTime(&elapsed, events_[step], events_[step + 1]));
    return elapsed;
  }

  size_t warm_up_;
  Clock::time_point created_ = Clock::now();
  std::vector<Clock::time_point> host_starts_;
  std::vector<cudaEvent_t> events_;
};

// Allocates zeroed memory on the GPU.
template <class T> T *device_zeros(size_t count) {
  T *values;
  CHECK(cudaMalloc(&values, count * sizeof(T)));
  CHECK(cudaMemset(values, 0, count * sizeof(T)));
  return values;
}
