// The null client with changes, to find what CUPTI's cost depends on. TUNING names them, each between two `+`:
//
//   subscribe_only  enables nothing             no_callbacks  takes records, but no launch callbacks
//   graphs          traces whole graphs         pooled        reuses buffers
//   zeroed          reuses them, zeroed         shared        has all threads fill one buffer
//   small           gives buffers of 128 KiB    pinned        keeps the GPU's timestamps in host memory
//   system_ids      asks for system thread ids  counter       gives CUPTI the processor's counter as its clock
//   few_fields      takes user-defined records with the fields that kernel_stats and nvtx_stats need (CUPTI 13.3)
#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_driver_cbid.h>
#include <cupti_version.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

bool tuned(const std::string &change) { return strstr(getenv("TUNING"), ("+" + change + "+").c_str()); }

void check(CUptiResult result) {
  if (result == CUPTI_SUCCESS) return;
  fprintf(stderr, "tuned client: CUPTI error %d\n", result);
  abort();
}

const size_t buffer_bytes = tuned("small") ? 128 << 10 : 1 << 20;
const bool zeroed = tuned("zeroed"), pooled = zeroed || tuned("pooled");
std::mutex pool_lock;
auto &pool = *new std::vector<uint8_t *>; // Outlives CUPTI's thread.

void give_buffer(uint8_t **buffer, size_t *size, size_t *max_records) {
  std::lock_guard<std::mutex> held(pool_lock);
  *size = buffer_bytes;
  *max_records = 0;
  *buffer = pool.empty() ? static_cast<uint8_t *>(zeroed ? calloc(*size, 1) : malloc(*size)) : pool.back();
  if (!pool.empty()) pool.pop_back();
}

void take_buffer(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t valid) {
  if (!pooled) return free(buffer);
  if (zeroed) memset(buffer, 0, valid);
  std::lock_guard<std::mutex> held(pool_lock);
  pool.push_back(buffer);
}

void set(CUpti_ActivityAttribute attribute, uint8_t value) {
  size_t size = sizeof value;
  check(cuptiActivitySetAttribute(attribute, &size, &value));
}

void enable_few_fields([[maybe_unused]] CUpti_SubscriberHandle subscriber) {
#if CUPTI_API_VERSION >= 130300
  uint8_t on = 1;
  size_t size = sizeof on;
  check(cuptiActivitySetAttribute_v2(subscriber, CUPTI_ACTIVITY_ATTR_USER_DEFINED_RECORDS, &size, &on));
  check(cuptiActivityRegisterCallbacks_v2(
      subscriber, [](uint8_t **buffer, size_t *size, size_t *most, auto *) { give_buffer(buffer, size, most); },
      [](uint8_t *buffer, size_t size, size_t valid, auto *) { take_buffer(nullptr, 0, buffer, size, valid); }));
  std::map<CUpti_ActivityKind, std::vector<int>> kinds = {
      {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
       {KERNEL_FIELD_KIND, KERNEL_FIELD_START, KERNEL_FIELD_END, KERNEL_FIELD_NAME, KERNEL_FIELD_CORRELATION_ID,
        KERNEL_FIELD_GRAPH_NODE_ID}},
      {CUPTI_ACTIVITY_KIND_MEMCPY, {MEMCPY_FIELD_KIND, MEMCPY_FIELD_CORRELATION_ID}},
      {CUPTI_ACTIVITY_KIND_MEMSET, {MEMSET_FIELD_KIND, MEMSET_FIELD_CORRELATION_ID}}};
  for (auto &[kind, fields] : kinds) {
    CUpti_ActivityConfig config = {sizeof config, {sizeof config.fieldSelection, fields.size(), fields.data()}};
    check(cuptiActivityEnable_v2(subscriber, kind, &config));
  }
#else
  check(CUPTI_ERROR_NOT_SUPPORTED);
#endif
}

} // namespace

extern "C" int InitializeInjection() {
  CUpti_SubscriberHandle subscriber;
  check(cuptiSubscribe(&subscriber, [](void *, CUpti_CallbackDomain, CUpti_CallbackId, const void *) {}, nullptr));
  if (tuned("subscribe_only")) return 1;
  for (auto launch : {CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
                      CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch})
    check(cuptiEnableCallback(!tuned("no_callbacks"), subscriber, CUPTI_CB_DOMAIN_DRIVER_API, launch));
  if (tuned("few_fields")) return enable_few_fields(subscriber), 1;

  if (zeroed) set(CUPTI_ACTIVITY_ATTR_ZEROED_OUT_ACTIVITY_BUFFER, 1);
  if (tuned("shared")) set(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, 0);
  if (tuned("pinned")) set(CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED, 1);
  if (tuned("system_ids")) check(cuptiSetThreadIdType(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM));
#ifdef __x86_64__
  if (tuned("counter"))
    check(cuptiActivityRegisterTimestampCallback([]() -> uint64_t { return __builtin_ia32_rdtsc(); }));
#endif
  check(cuptiActivityRegisterCallbacks(give_buffer, take_buffer));
  if (tuned("graphs")) check(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_GRAPH_TRACE));
  for (auto kind : {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET})
    check(cuptiActivityEnable(kind));
  return 1;
}
