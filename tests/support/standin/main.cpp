// The scripted app: `app SCRIPT`. It also owns the process's wall clock, so that a script can step it.
#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <ctime>

#include "script.h"

static std::atomic<int64_t> wall_offset_ns;

extern "C" void standin_step_clock(int64_t ms) { wall_offset_ns += ms * 1'000'000; }

extern "C" int clock_gettime(clockid_t clock, timespec *time) {
  static auto real = reinterpret_cast<decltype(&clock_gettime)>(dlsym(RTLD_NEXT, "clock_gettime"));
  int result = real(clock, time);
  if (result == 0 && clock == CLOCK_REALTIME) {
    int64_t ns = time->tv_sec * 1'000'000'000 + time->tv_nsec + wall_offset_ns;
    *time = {ns / 1'000'000'000, ns % 1'000'000'000};
  }
  return result;
}

int main(int argc, char **argv) {
  if (argc != 2) return fprintf(stderr, "usage: app SCRIPT\n"), 2;
  standin_run(argv[1]);
}
