// The stand-in libcupti's activity buffers: when they are requested, what holds them back, and who returns them.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "library.h"

namespace standin {
namespace {

struct PendingTimes {
  size_t offset;
  Time end;
  uint64_t duration;
  CUstream stream;
};

// Records wait in `staged`, so the client's memory shows nothing until the buffer is returned.
struct Buffer {
  uint8_t *memory = nullptr;
  size_t size = 0;
  pid_t owner = 0;
  bool full = false;
  Time last_end = 0;
  std::vector<uint8_t> staged;
  std::vector<PendingTimes> pending;

  void set_times(const PendingTimes &record, uint64_t start, uint64_t end) {
    uint64_t times[] = {start, end};
    memcpy(&staged[record.offset], times, sizeof times);
  }
};

struct State {
  std::mutex lock;
  std::condition_variable wake, flushed;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::list<Buffer> buffers;
  std::map<pid_t, Buffer *> open;
  std::map<CUpti_ActivityAttribute, size_t> attributes{
      {CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE, 3200000},
      {CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT, 250},
      {CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, CUPTI_API_VERSION >= 130000},
  };
  uint64_t flushes_asked = 0, flushes_done = 0;
  bool force = false;
  pid_t pid = 0;
} &state = *new State;

std::atomic<size_t> dropped;

// Takes out the buffers that are due. One unfinished record holds its buffer back, unless the flush is forced.
std::list<Buffer> take_due(bool flush, bool force) {
  std::list<Buffer> due;
  Time time = now();
  for (auto next = state.buffers.begin(); next != state.buffers.end();) {
    auto buffer = next++;
    if (!force && (buffer->last_end > time || !(flush || buffer->full))) continue;
    for (const PendingTimes &record : buffer->pending)
      if (record.end > time) buffer->set_times(record, 0, 0);
    if (!buffer->full) state.open.erase(buffer->owner);
    due.splice(due.end(), state.buffers, buffer);
  }
  return due;
}

[[noreturn]] void return_buffers() {
  flush_forbidden = 1;
  std::unique_lock lock(state.lock);
  for (;;) {
    if (state.flushes_asked == state.flushes_done) state.wake.wait_for(lock, std::chrono::milliseconds(50));
    uint64_t asked = state.flushes_asked;
    std::list<Buffer> due = take_due(asked != state.flushes_done, std::exchange(state.force, false));
    CUpti_BuffersCallbackCompleteFunc complete = state.complete;
    lock.unlock();
    for (Buffer &buffer : due) {
      std::ranges::copy(buffer.staged, buffer.memory);
      complete(nullptr, 0, buffer.memory, buffer.size, buffer.staged.size());
    }
    due.clear();
    lock.lock();
    state.flushes_done = asked;
    state.flushed.notify_all();
  }
}

Buffer *request_buffer(pid_t owner) {
  Buffer buffer{.owner = owner};
  size_t max_records = 0;
  flush_forbidden++;
  state.request(&buffer.memory, &buffer.size, &max_records);
  flush_forbidden--;
  if (!buffer.memory || buffer.size == 0) misuse("a buffer request was declined");
  if (reinterpret_cast<uintptr_t>(buffer.memory) % 8) misuse("a buffer is not aligned to 8 bytes");
  if (!state.attributes[CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER]) memset(buffer.memory, 0, buffer.size);
  else if (buffer.memory[0] || memcmp(buffer.memory, buffer.memory + 1, buffer.size - 1))
    misuse("a buffer that was promised zeroed is not");
  return &state.buffers.emplace_back(std::move(buffer));
}

bool is_flag(CUpti_ActivityAttribute attribute) {
  return attribute == CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER ||
         attribute == CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED ||
         attribute >= CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER;
}

} // namespace

void append(const void *record, size_t size, const Work *work, size_t times_at) {
  static thread_local pid_t thread = gettid();
  std::lock_guard lock(state.lock);
  if (!state.request) return count_dropped();
  pid_t owner = state.attributes[CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER] ? thread : 0;
  Buffer *&buffer = state.open[owner];
  if (buffer && buffer->staged.size() + size > buffer->size) {
    std::exchange(buffer, nullptr)->full = true;
    state.wake.notify_one();
  }
  if (!buffer) buffer = request_buffer(owner);
  if (size > buffer->size) return count_dropped();
  if (work) {
    buffer->pending.push_back({buffer->staged.size() + times_at, work->end, work->duration, work->stream});
    buffer->last_end = std::max(buffer->last_end, work->end);
  }
  auto bytes = static_cast<const uint8_t *>(record);
  buffer->staged.insert(buffer->staged.end(), bytes, bytes + size);
}

void count_dropped() { dropped++; }

void finish_hung_records(CUstream stream) {
  std::lock_guard lock(state.lock);
  for (Buffer &buffer : state.buffers) {
    buffer.last_end = 0;
    for (PendingTimes &record : buffer.pending) {
      if (record.end == NEVER && record.stream == stream) {
        uint64_t start = timestamp(stream->busy_until);
        buffer.set_times(record, start, start + record.duration);
        record.end = stream->busy_until += record.duration;
      }
      buffer.last_end = std::max(buffer.last_end, record.end);
    }
  }
}

void erase_pending_times() {
  std::lock_guard lock(state.lock);
  for (Buffer &buffer : state.buffers)
    for (const PendingTimes &record : buffer.pending) buffer.set_times(record, 0, 0);
}

} // namespace standin

using namespace standin;

// A later client takes the buffers over, as torch.profiler does where nobody holds the subscription.
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  ADMIT();
  if (!request || !complete) return CUPTI_ERROR_INVALID_PARAMETER;
  std::lock_guard lock(state.lock);
  state.request = request;
  state.complete = complete;
  if (!std::exchange(state.pid, getpid())) std::thread(return_buffers).detach();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
  ADMIT(flags);
  if (flush_forbidden) misuse("a flush from a buffer, resource, synchronize or state callback");
  if (!state.pid) return CUPTI_ERROR_INVALID_OPERATION;
  if (state.pid != getpid()) misuse("a flush in a forked child, which hangs");
  if (flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) usleep(1000 * standin::setting("STANDIN_FORCED_FLUSH_MS", 0));
  std::unique_lock lock(state.lock);
  state.force |= (flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) != 0;
  uint64_t mine = ++state.flushes_asked;
  state.wake.notify_one();
  state.flushed.wait(lock, [&] { return state.flushes_done >= mine; });
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t *count) {
  *count = dropped.exchange(0);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t valid, CUpti_Activity **record) {
  if (!buffer || !record) return CUPTI_ERROR_INVALID_PARAMETER;
  uint8_t *next = *record ? reinterpret_cast<uint8_t *>(*record) + record_size((*record)->kind) : buffer;
  if (next + sizeof(CUpti_ActivityKind) > buffer + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  size_t size = record_size(reinterpret_cast<CUpti_Activity *>(next)->kind);
  if (size == 0) return CUPTI_ERROR_INVALID_KIND;
  if (next + size > buffer + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity *>(next);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) {
  ADMIT(attribute);
  if (*size < (is_flag(attribute) ? 1 : sizeof(size_t))) return CUPTI_ERROR_PARAMETER_SIZE_NOT_SUFFICIENT;
  std::lock_guard lock(state.lock);
  state.attributes[attribute] = is_flag(attribute) ? *static_cast<uint8_t *>(value) : *static_cast<size_t *>(value);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetAttribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) {
  ADMIT(attribute);
  size_t needed = is_flag(attribute) ? 1 : sizeof(size_t);
  if (std::exchange(*size, needed) < needed) return CUPTI_ERROR_PARAMETER_SIZE_NOT_SUFFICIENT;
  std::lock_guard lock(state.lock);
  memcpy(value, &state.attributes[attribute], needed);
  return CUPTI_SUCCESS;
}
