// Launches three kernels on the stand-in, then leaves in the way that its argument names.
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void standin_run(const char *script);

static void launch(void) { standin_run("kernel k; sync"); }

static void leave_from_handler(int signal) { _exit(signal == SIGTERM ? 7 : 1); }

int main(int count, char **arguments) {
  const char *way = count > 1 ? arguments[1] : "";
  if (!strcmp(way, "exit_handler")) {
    // It is registered before the collector's, so it runs after it.
    atexit(launch);
  } else {
    launch();
  }
  launch();
  if (!strcmp(way, "failed_exec")) {
    if (execl("/nonexistent", "nonexistent", NULL) != -1 || errno != ENOENT) return 1;
  } else if (!strcmp(way, "vfork")) {
    pid_t child = vfork();
    if (child == 0) _exit(0);
    waitpid(child, NULL, 0);
  } else if (!strcmp(way, "closed_descriptors")) {
    for (int descriptor = 3; descriptor < 64; descriptor++) dup2(STDOUT_FILENO, descriptor);
    usleep(300000);
  }
  launch();
  if (!strcmp(way, "exit_handler")) return 7;
  if (!strcmp(way, "quick_exit")) quick_exit(7);
  if (!strcmp(way, "pointer")) {
    void (*volatile leave)(int) = _Exit;
    leave(7);
  }
  // More arguments than registers hold.
  if (!strcmp(way, "execlp")) execlp("sh", "sh", "-c", "exit $(($1 + $2 + $3 + $4))", "sh", "1", "2", "3", "1", NULL);
  if (!strcmp(way, "signal_handler")) {
    signal(SIGTERM, leave_from_handler);
    raise(SIGTERM);
  }
  _exit(7);
}
