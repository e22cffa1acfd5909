// The stand-in libcupti: versions, refusals, the subscription and its callbacks.
#include "library.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <map>
#include <span>
#include <string_view>

namespace standin {
namespace {

// The first subscriber decides this for the life of the process.
enum class Sharing { undecided, sole, shared };
std::atomic<Sharing> sharing;

struct CallbackName {
  uint32_t domain, id;
  const char *name;
};
constexpr CallbackName CALLBACK_NAMES[] = {
#include "callback_names.inc"
};

void log_call(const char *function, long argument) {
  static const char *path = getenv("STANDIN_LOG");
  FILE *log = path ? fopen(path, "ae") : nullptr;
  if (!log) return;
  if (argument < 0) fprintf(log, "%d %s\n", getpid(), function);
  else fprintf(log, "%d %s %ld\n", getpid(), function, argument);
  fclose(log);
}

// STANDIN_FAIL lists FUNCTION=ERROR and FUNCTION:ARGUMENT=ERROR.
CUptiResult planted_error(const std::string &function, long argument) {
  static const char *plan = getenv("STANDIN_FAIL");
  if (!plan) return CUPTI_SUCCESS;
  for (std::string key : {function + "=", function + ":" + std::to_string(argument) + "="})
    if (const char *found = strstr(plan, key.c_str())) return static_cast<CUptiResult>(atoi(found + key.size()));
  return CUPTI_SUCCESS;
}

bool knows_gpu(unsigned capability) {
  return cupti_version() >= 130400 || capability < (cupti_version() < 26 ? 100 : 130);
}

CUptiResult subscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc function, void *userdata, const char *name,
                      Sharing wanted) {
  Sharing decided = Sharing::undecided;
  bool too_old = wanted == Sharing::shared && setting("STANDIN_DRIVER_VERSION", 13000) < 13030;
  if (too_old || !attach(this_library()) || (!sharing.compare_exchange_strong(decided, wanted) && decided != wanted))
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  for (Client &client : wanted == Sharing::sole ? std::span(clients).first(1) : std::span(clients).subspan(1)) {
    if (client.taken.exchange(true)) continue;
    snprintf(client.name, sizeof client.name, name ? "CUPTI for %s" : "CUPTI", name);
    client.userdata = userdata;
    client.function = function;
    *handle = reinterpret_cast<CUpti_SubscriberHandle>(&client);
    return CUPTI_SUCCESS;
  }
  return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
}

// Sharing rules out the calls that take no handle, and user-defined records rule out some of them.
bool is_ruled_out(std::string_view function) {
  bool of_records = function == "cuptiActivityEnable" || function == "cuptiActivityDisable" ||
                    function == "cuptiActivityRegisterCallbacks" || function == "cuptiActivityEnableDriverApi" ||
                    function == "cuptiActivityEnableRuntimeApi";
  bool of_options = function.starts_with("cuptiActivityEnable") || function == "cuptiActivitySetAttribute" ||
                    function == "cuptiSetThreadIdType" || function == "cuptiActivityRegisterTimestampCallback";
  if (function.ends_with("_v2")) return false;
  return is_shared() ? of_records || of_options : of_records && clients[0].user_defined;
}

} // namespace

Client clients[CLIENTS];

size_t Client::index() const { return this - clients; }

Client *client_of(CUpti_SubscriberHandle handle) {
  for (Client &client : clients)
    if (handle == reinterpret_cast<CUpti_SubscriberHandle>(&client) && client.taken) return &client;
  return nullptr;
}

bool is_shared() { return sharing == Sharing::shared; }

thread_local int flush_forbidden;

unsigned cupti_version() {
  static unsigned version = setting("STANDIN_CUPTI_VERSION", CUPTI_API_VERSION);
  return version;
}

CUptiResult admit(const char *function, long argument) {
  static bool driver_too_old = CUPTI_API_VERSION >= 130000 && setting("STANDIN_DRIVER_VERSION", 13000) < 13000;
  static bool gpu_too_new = !knows_gpu(setting("STANDIN_CAPABILITY", 90));
  log_call(function, argument);
  if (driver_too_old) return CUPTI_ERROR_NOT_INITIALIZED;
  if (gpu_too_new) return CUPTI_ERROR_INVALID_DEVICE;
  if (is_ruled_out(function)) return CUPTI_ERROR_NOT_COMPATIBLE;
  return planted_error(function, argument);
}

void deliver_callback(CUpti_CallbackDomain domain, uint32_t id, const void *data) {
  if (domain == CUPTI_CB_DOMAIN_RESOURCE && id == CUPTI_CBID_RESOURCE_MODULE_LOADED) {
    auto resource = static_cast<const CUpti_ResourceData *>(data);
    auto module = static_cast<const CUpti_ModuleResourceData *>(resource->resourceDescriptor);
    note_module(module->pCubin, module->cubinSize);
  }
  bool api = domain == CUPTI_CB_DOMAIN_DRIVER_API || domain == CUPTI_CB_DOMAIN_RUNTIME_API;
  for (Client &client : clients) {
    CUpti_CallbackFunc function = client.function;
    if (!function || !client.callbacks[domain][id]) continue;
    flush_forbidden += !api;
    function(client.userdata, domain, id, data);
    flush_forbidden -= !api;
  }
}

} // namespace standin

using namespace standin;

CUptiResult cuptiGetVersion(uint32_t *version) {
  *version = cupti_version();
  return planted_error(__func__, -1);
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
#define NAMED(code) \
  { \
    code, #code \
  }
  static const auto &names = *new std::map<CUptiResult, const char *>{
      NAMED(CUPTI_SUCCESS),
      NAMED(CUPTI_ERROR_INVALID_PARAMETER),
      NAMED(CUPTI_ERROR_INVALID_DEVICE),
      NAMED(CUPTI_ERROR_MAX_LIMIT_REACHED),
      NAMED(CUPTI_ERROR_NOT_COMPATIBLE),
      NAMED(CUPTI_ERROR_NOT_INITIALIZED),
      NAMED(CUPTI_ERROR_INVALID_KIND),
      NAMED(CUPTI_ERROR_NOT_SUPPORTED),
      NAMED(CUPTI_ERROR_INSUFFICIENT_PRIVILEGES),
      NAMED(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED),
      NAMED(CUPTI_ERROR_UNKNOWN),
  };
  auto found = names.find(result);
  *text = found == names.end() ? "<unknown>" : found->second;
  return found == names.end() ? CUPTI_ERROR_INVALID_PARAMETER : CUPTI_SUCCESS;
}

CUptiResult cuptiGetErrorMessage(CUptiResult result, const char **text) { return cuptiGetResultString(result, text); }

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
  for (const CallbackName &entry : CALLBACK_NAMES) {
    if (entry.domain != domain || entry.id != id) continue;
    *name = entry.name;
    return CUPTI_SUCCESS;
  }
  return CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc function, void *userdata) {
  ADMIT();
  return subscribe(handle, function, userdata, nullptr, Sharing::sole);
}

#if CUPTI_API_VERSION >= 130000
CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc function, void *userdata,
                              CUpti_SubscriberParams *params) {
  if (CUptiResult refusal = admit("cuptiSubscribe")) return refusal;
  if (params && params->structSize > CUpti_SubscriberParams_STRUCT_SIZE) return CUPTI_ERROR_INVALID_PARAMETER;
  Sharing wanted = Sharing::sole;
#if CUPTI_API_VERSION >= 130200
  if (params && params->allowMultipleSubscribers) wanted = Sharing::shared;
#endif
  Client *first = std::ranges::find_if(clients, [](Client &client) -> bool { return client.taken; });
  if (first != std::end(clients) && params && params->oldSubscriberName)
    snprintf(params->oldSubscriberName, params->oldSubscriberSize, "%s", first->name);
  return subscribe(handle, function, userdata, params ? params->subscriberName : nullptr, wanted);
}
#endif

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  ADMIT();
  CLIENT(handle);
  client.function = nullptr;
  for (auto &domain : client.callbacks)
    for (auto &flag : domain) flag = false;
  client.taken = false;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
  ADMIT(domain);
  CLIENT(handle);
  if (domain == 0 || domain >= DOMAINS || id == 0 || id >= CALLBACK_IDS) return CUPTI_ERROR_INVALID_PARAMETER;
  bool is_call = domain == CUPTI_CB_DOMAIN_DRIVER_API || domain == CUPTI_CB_DOMAIN_RUNTIME_API;
  if (is_call && !enable && client.callbacks[domain][id]) misuse("a call's callback was turned off");
  client.callbacks[domain][id] = enable;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
  ADMIT(domain);
  CLIENT(handle);
  if (domain == 0 || domain >= DOMAINS) return CUPTI_ERROR_INVALID_PARAMETER;
  for (auto &flag : client.callbacks[domain]) flag = enable;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiComputeCapabilitySupported(int major, int minor, int *supported) {
  *supported = knows_gpu(major * 10 + minor);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize() { misuse("cuptiFinalize is unsafe while other threads use CUDA"); }

CUptiResult cuptiGetContextId(CUcontext context, uint32_t *id) {
  if (!context) return CUPTI_ERROR_INVALID_CONTEXT;
  *id = context->id;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *id) {
  *id = (context ? context : current_context())->device;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetStreamIdEx(CUcontext, CUstream stream, uint8_t per_thread, uint32_t *id) {
  *id = resolve(per_thread && !stream ? CU_STREAM_PER_THREAD : stream)->id;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetStreamId(CUcontext context, CUstream stream, uint32_t *id) {
  return cuptiGetStreamIdEx(context, stream, 0, id);
}

CUptiResult cuptiGetGraphId(CUgraph graph, uint32_t *id) {
  if (!graph) return CUPTI_ERROR_INVALID_PARAMETER;
  *id = graph->id;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphExecId(CUgraphExec exec, uint32_t *id) {
  return cuptiGetGraphId(exec ? exec->clone : nullptr, id);
}

CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t *id) {
  if (!node) return CUPTI_ERROR_INVALID_PARAMETER;
  *id = node->id;
  return CUPTI_SUCCESS;
}
