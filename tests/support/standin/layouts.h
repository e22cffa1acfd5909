// The newest struct of each activity kind in the headers being compiled against, which is the one CUPTI fills.
#pragma once
#include <cupti_activity.h>
#include <cupti_version.h>

namespace standin::record {

#if CUPTI_API_VERSION == 28
using Kernel = CUpti_ActivityKernel9;
using MarkerData = CUpti_ActivityMarkerData;
using MemoryPool = CUpti_ActivityMemoryPool2;
#elif CUPTI_API_VERSION == 130001
using Kernel = CUpti_ActivityKernel10;
#elif CUPTI_API_VERSION == 130501
using Kernel = CUpti_ActivityKernel13;
#else
#error "list this release's structs"
#endif

#if CUPTI_API_VERSION >= 130000
using MarkerData = CUpti_ActivityMarkerData2;
using MemoryPool = CUpti_ActivityMemoryPool3;
#endif

#if CUPTI_API_VERSION >= 130501
using Copy = CUpti_ActivityMemcpy7;
using PeerCopy = CUpti_ActivityMemcpyPtoP5;
using Memset = CUpti_ActivityMemset5;
using Device = CUpti_ActivityDevice6;
using Context = CUpti_ActivityContext4;
using Event = CUpti_ActivityCudaEvent3;
#else
using Copy = CUpti_ActivityMemcpy6;
using PeerCopy = CUpti_ActivityMemcpyPtoP4;
using Memset = CUpti_ActivityMemset4;
using Device = CUpti_ActivityDevice5;
using Context = CUpti_ActivityContext3;
using Event = CUpti_ActivityCudaEvent2;
#endif

} // namespace standin::record

#define RECORDS_OF_EVERY_RELEASE(X) \
  X(MEMCPY, record::Copy) \
  X(MEMSET, record::Memset) \
  X(KERNEL, record::Kernel) \
  X(CONCURRENT_KERNEL, record::Kernel) \
  X(DRIVER, CUpti_ActivityAPI) \
  X(RUNTIME, CUpti_ActivityAPI) \
  X(DEVICE, record::Device) \
  X(CONTEXT, record::Context) \
  X(NAME, CUpti_ActivityName) \
  X(MARKER, CUpti_ActivityMarker2) \
  X(MARKER_DATA, record::MarkerData) \
  X(OVERHEAD, CUpti_ActivityOverhead3) \
  X(ENVIRONMENT, CUpti_ActivityEnvironment) \
  X(MEMCPY2, record::PeerCopy) \
  X(UNIFIED_MEMORY_COUNTER, CUpti_ActivityUnifiedMemoryCounter3) \
  X(FUNCTION, CUpti_ActivityFunction) \
  X(MODULE, CUpti_ActivityModule) \
  X(DEVICE_ATTRIBUTE, CUpti_ActivityDeviceAttribute) \
  X(CUDA_EVENT, record::Event) \
  X(STREAM, CUpti_ActivityStream) \
  X(SYNCHRONIZATION, CUpti_ActivitySynchronization2) \
  X(EXTERNAL_CORRELATION, CUpti_ActivityExternalCorrelation) \
  X(MEMORY2, CUpti_ActivityMemory4) \
  X(MEMORY_POOL, record::MemoryPool) \
  X(GRAPH_TRACE, CUpti_ActivityGraphTrace2) \
  X(JIT, CUpti_ActivityJit2) \
  X(DEVICE_GRAPH_TRACE, CUpti_ActivityDeviceGraphTrace) \
  X(MEM_DECOMPRESS, CUpti_ActivityMemDecompress) \
  X(CONFIDENTIAL_COMPUTE_ROTATION, CUpti_ActivityConfidentialComputeRotation)

#if CUPTI_API_VERSION >= 130501
#define RECORDS(X) \
  RECORDS_OF_EVERY_RELEASE(X) \
  X(GRAPH_HOST_NODE, CUpti_ActivityGraphHostNode) \
  X(COMPUTE_ENGINE_CTX_SWITCH, CUpti_ActivityComputeEngineCtxSwitch) \
  X(HOST_LAUNCH, CUpti_ActivityHostLaunch) \
  X(GREEN_CONTEXT, CUpti_ActivityGreenContext3)
#else
#define RECORDS(X) RECORDS_OF_EVERY_RELEASE(X)
#endif
