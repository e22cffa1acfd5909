// The stand-in libcupti's activity buffers: when they are requested, what holds them back, and who returns them.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstdlib>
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
  size_t start_at, end_at;
  Time end;
  uint64_t duration;
  CUstream stream;
};

// The small allocation that CUPTI makes for a launch, and frees on its own thread.
class Bookkeeping {
public:
  explicit Bookkeeping(size_t serial) : bytes(8 + serial % 64), mark(serial), block(malloc(bytes)) {
    memset(block, mark, bytes);
  }
  Bookkeeping(const Bookkeeping &) = delete;
  ~Bookkeeping() {
    if (std::count(static_cast<uint8_t *>(block), static_cast<uint8_t *>(block) + bytes, mark) != long(bytes))
      misuse("a block from malloc was given out twice");
    free(block);
  }

private:
  size_t bytes;
  uint8_t mark;
  void *block;
};

// Records wait in `staged`, so the client's memory shows nothing until the buffer is returned.
struct Buffer {
  Client *client = nullptr;
  uint8_t *memory = nullptr;
  size_t size = 0;
  pid_t owner = 0;
  bool full = false;
  Time last_end = 0;
  std::vector<uint8_t> staged;
  std::vector<PendingTimes> pending;
  std::list<Bookkeeping> bookkeeping;

  void set_times(const PendingTimes &record, uint64_t start, uint64_t end) {
    if (record.start_at) memcpy(&staged[record.start_at], &start, sizeof start);
    if (record.end_at) memcpy(&staged[record.end_at], &end, sizeof end);
  }
};

struct BufferCallbacks {
  std::function<void(uint8_t **buffer, size_t *size, size_t *max_records)> request;
  std::function<void(uint8_t *buffer, size_t size, size_t valid)> complete;
};

struct State {
  std::mutex lock;
  std::condition_variable wake, flushed;
  BufferCallbacks callbacks[CLIENTS];
  std::list<Buffer> buffers;
  std::map<std::pair<Client *, pid_t>, Buffer *> open;
  std::map<CUpti_ActivityAttribute, size_t> attributes{
      {CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_SIZE, 3200000},
      {CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT, 250},
      {CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, CUPTI_API_VERSION >= 130000},
  };
  uint64_t flushes_asked = 0, flushes_done = 0;
  bool force = false;
  pid_t pid = 0;
} &state = *new State;

// Takes out the buffers that are due. One unfinished record holds its buffer back, unless the flush is forced.
std::list<Buffer> take_due(bool flush, bool force) {
  std::list<Buffer> due;
  Time time = now();
  for (auto next = state.buffers.begin(); next != state.buffers.end();) {
    auto buffer = next++;
    if (!force && (buffer->last_end > time || !(flush || buffer->full))) continue;
    for (const PendingTimes &record : buffer->pending)
      if (record.end > time) buffer->set_times(record, 0, 0);
    if (!buffer->full) state.open.erase({buffer->client, buffer->owner});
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
    auto callbacks = std::to_array(state.callbacks);
    lock.unlock();
    for (Buffer &buffer : due) {
      std::ranges::copy(buffer.staged, buffer.memory);
      callbacks[buffer.client->index()].complete(buffer.memory, buffer.size, buffer.staged.size());
    }
    due.clear();
    lock.lock();
    state.flushes_done = asked;
    state.flushed.notify_all();
  }
}

Buffer *request_buffer(Client &client, pid_t owner) {
  Buffer buffer{.client = &client, .owner = owner};
  size_t max_records = 0;
  flush_forbidden++;
  state.callbacks[client.index()].request(&buffer.memory, &buffer.size, &max_records);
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

void register_callbacks(Client &client, BufferCallbacks callbacks) {
  std::lock_guard lock(state.lock);
  state.callbacks[client.index()] = std::move(callbacks);
  Bookkeeping binds_malloc_as_cupti_does(0);
  if (!std::exchange(state.pid, getpid())) std::thread(return_buffers).detach();
}

} // namespace

void append(Client &client, const void *fixed, size_t fixed_size, const Work *work, size_t times_at) {
  static thread_local pid_t thread = gettid();
  Shaped record = shape(client, fixed, fixed_size, times_at);
  size_t size = record.bytes.size();
  std::lock_guard lock(state.lock);
  if (!state.callbacks[client.index()].request) return void(client.dropped++);
  pid_t owner = state.attributes[CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER] ? thread : 0;
  Buffer *&buffer = state.open[{&client, owner}];
  if (buffer && buffer->staged.size() + size > buffer->size) {
    std::exchange(buffer, nullptr)->full = true;
    state.wake.notify_one();
  }
  if (!buffer) buffer = request_buffer(client, owner);
  if (size > buffer->size) return void(client.dropped++);
  if (work) {
    auto in_buffer = [&](size_t offset) { return offset ? buffer->staged.size() + offset : 0; };
    buffer->pending.push_back(
        {in_buffer(record.start_at), in_buffer(record.end_at), work->end, work->duration, work->stream});
    buffer->bookkeeping.emplace_back(buffer->pending.size());
    buffer->last_end = std::max(buffer->last_end, work->end);
  }
  buffer->staged.insert(buffer->staged.end(), record.bytes.begin(), record.bytes.end());
}

bool holds_buffers(Client &client) {
  std::lock_guard lock(state.lock);
  return std::ranges::any_of(state.buffers, [&](Buffer &buffer) { return buffer.client == &client; });
}

CUptiResult set_buffer_attribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) {
  if (*size < (is_flag(attribute) ? 1 : sizeof(size_t))) return CUPTI_ERROR_PARAMETER_SIZE_NOT_SUFFICIENT;
  std::lock_guard lock(state.lock);
  state.attributes[attribute] = is_flag(attribute) ? *static_cast<uint8_t *>(value) : *static_cast<size_t *>(value);
  return CUPTI_SUCCESS;
}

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
  auto without_context = [=](uint8_t *buffer, size_t size, size_t valid) { complete(nullptr, 0, buffer, size, valid); };
  register_callbacks(clients[0], {request, without_context});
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
  *count = clients[0].dropped.exchange(0);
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
  return set_buffer_attribute(attribute, size, value);
}

CUptiResult cuptiActivityGetAttribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) {
  ADMIT(attribute);
  size_t needed = is_flag(attribute) ? 1 : sizeof(size_t);
  if (std::exchange(*size, needed) < needed) return CUPTI_ERROR_PARAMETER_SIZE_NOT_SUFFICIENT;
  std::lock_guard lock(state.lock);
  memcpy(value, &state.attributes[attribute], needed);
  return CUPTI_SUCCESS;
}

#if CUPTI_API_VERSION >= 130300
CUptiResult cuptiActivityRegisterCallbacks_v2(CUpti_SubscriberHandle handle,
                                              CUpti_BuffersCallbackRequestFunc_v2 request,
                                              CUpti_BuffersCallbackCompleteFunc_v2 complete) {
  ADMIT();
  CLIENT(handle);
  if (!request || !complete) return CUPTI_ERROR_INVALID_PARAMETER;
  auto request_with_info = [=](uint8_t **buffer, size_t *size, size_t *max_records) {
    CUpti_BufferCallbackRequestInfo info{sizeof info};
    request(buffer, size, max_records, &info);
  };
  auto complete_with_info = [complete, &client](uint8_t *buffer, size_t size, size_t valid) {
    auto layouts = layouts_of(client);
    CUpti_BufferCallbackCompleteInfo info{sizeof info, 0, layouts.data(), layouts.size()};
    complete(buffer, size, valid, &info);
  };
  register_callbacks(client, {request_with_info, complete_with_info});
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords_v2(CUpti_SubscriberHandle handle, CUcontext, uint32_t, size_t *count) {
  CLIENT(handle);
  *count = client.dropped.exchange(0);
  return CUPTI_SUCCESS;
}

// It walks fixed records only.
CUptiResult cuptiActivityGetNextRecord_v2(CUpti_SubscriberHandle handle, uint8_t *buffer, size_t valid,
                                          CUpti_Activity **record) {
  CLIENT(handle);
  return client.user_defined ? CUPTI_ERROR_NOT_SUPPORTED : cuptiActivityGetNextRecord(buffer, valid, record);
}
#endif

// Whether a block that this library frees is kept from the rest of the process, whose `new` calls the real malloc.
extern "C" bool standin_keeps_freed_blocks() {
  void *volatile block = malloc(24);
  auto address = reinterpret_cast<uintptr_t>(block);
  free(block);
  block = operator new(24);
  bool is_kept = reinterpret_cast<uintptr_t>(block) != address;
  operator delete(block);
  return is_kept;
}
