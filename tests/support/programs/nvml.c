// A stand-in for libnvidia-ml.so.1. The file `gpu_users` has a line for each process: PID TYPE SM_PERCENT NAME.
// TYPE is C for compute, G for graphics, or C+G.
#include <stdio.h>
#include <string.h>

typedef struct {
  unsigned pid;
  unsigned long long memory;
  unsigned gpu_instance, compute_instance;
} Process;

typedef struct {
  unsigned pid;
  unsigned long long timestamp;
  unsigned sm, memory, encoder, decoder;
} Sample;

enum { MAX_USERS = 16, NOT_FOUND = 6 };

static struct {
  unsigned pid, sm;
  char type[4], name[64];
} users[MAX_USERS];

static unsigned read_users(void) {
  FILE *file = fopen("gpu_users", "r");
  unsigned n = 0;
  if (!file) return 0;
  while (n < MAX_USERS &&
         fscanf(file, "%u %3s %u %63s", &users[n].pid, users[n].type, &users[n].sm, users[n].name) == 4)
    n++;
  fclose(file);
  return n;
}

static int list(char type, unsigned *count, Process *processes) {
  unsigned total = read_users();
  *count = 0;
  for (unsigned i = 0; i < total; i++)
    if (strchr(users[i].type, type)) processes[(*count)++] = (Process){.pid = users[i].pid};
  return 0;
}

int nvmlInit_v2(void) { return 0; }

// Only the stand-in driver's first GPU has users.
int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) {
  *device = users;
  return strcmp(uuid, "GPU-00112233-4455-6677-8899-aabbccddee00") ? NOT_FOUND : 0;
}

int nvmlDeviceGetComputeRunningProcesses_v2(void *device, unsigned *count, Process *processes) {
  return list('C', count, processes);
}

int nvmlDeviceGetGraphicsRunningProcesses_v2(void *device, unsigned *count, Process *processes) {
  return list('G', count, processes);
}

// Each look at the GPU ends with this call, and adds a byte to the file `looks`.
int nvmlDeviceGetProcessUtilization(void *device, Sample *samples, unsigned *count, unsigned long long since) {
  *count = read_users();
  for (unsigned i = 0; i < *count; i++) samples[i] = (Sample){.pid = users[i].pid, .sm = users[i].sm};
  FILE *looks = fopen("looks", "a");
  fputc('.', looks);
  fclose(looks);
  return *count ? 0 : NOT_FOUND;
}

int nvmlSystemGetProcessName(unsigned pid, char *name, unsigned length) {
  for (unsigned i = 0, total = read_users(); i < total; i++)
    if (users[i].pid == pid) return snprintf(name, length, "%s", users[i].name) < 0;
  return NOT_FOUND;
}
