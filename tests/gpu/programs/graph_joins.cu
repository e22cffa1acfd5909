// Graphs and memory calls whose records don't name their launch or capture in the plain way.
//
// usage: graph_joins CASE. Each case says what its ranges must get.
#include <cuda.h>
#include <cuda_runtime.h>
#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <thread>

#define CHECK(call) \
  if (int error = (call)) { \
    fprintf(stderr, "error %d at line %d\n", error, __LINE__); \
    exit(1); \
  }

using Block = std::function<void(cudaStream_t)>;
using Condition = cudaGraphConditionalHandle;

struct Range {
  explicit Range(const std::string &name) { nvtxRangePushA(name.c_str()); }
  ~Range() { nvtxRangePop(); }
};

__device__ void spin(int microseconds) {
  for (long long start = clock64(); clock64() - start < 1500ll * microseconds;) {
  }
}

__global__ void before() { spin(20); }
__global__ void body() { spin(50); }
__global__ void other() { spin(50); }
__global__ void after() { spin(20); }
__global__ void choose(Condition condition, int value) { cudaGraphSetConditional(condition, value); }

// Lets a loop run `turns` times, whenever it is entered.
__global__ void count(Condition condition, int *done, int turns) {
  *done = (*done + 1) % turns;
  cudaGraphSetConditional(condition, *done != 0);
}

cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

int *new_zeros() {
  int *memory;
  CHECK(cudaMalloc(&memory, 1 << 20));
  CHECK(cudaMemset(memory, 0, 1 << 20));
  CHECK(cudaDeviceSynchronize());
  return memory;
}

cudaGraph_t capture(const Block &block) {
  cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  block(stream);
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

cudaGraphExec_t instantiate(cudaGraph_t graph) {
  cudaGraphExec_t executable;
  CHECK(cudaGraphInstantiate(&executable, graph, 0));
  return executable;
}

void replay(const std::string &name, cudaGraphExec_t executable, int times, cudaStream_t stream = nullptr) {
  for (int i = 0; i < times; i++) {
    Range range(name);
    CHECK(cudaGraphLaunch(executable, stream));
  }
}

// A condition of the graph that `stream` is capturing. It is 1 as each replay starts.
Condition new_condition(cudaStream_t stream) {
  cudaStreamCaptureStatus status;
  cudaGraph_t graph;
  Condition condition;
  CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
  CHECK(cudaGraphConditionalHandleCreate(&condition, graph, 1, cudaGraphCondAssignDefault));
  return condition;
}

void add_conditional(cudaStream_t stream, cudaGraphConditionalNodeType type, Condition condition,
                     std::initializer_list<Block> bodies) {
  cudaStreamCaptureStatus status;
  cudaGraph_t graph;
  const cudaGraphNode_t *last;
  const cudaGraphEdgeData *edges;
  size_t last_count;
  CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph, &last, &edges, &last_count));

  cudaGraphNodeParams parameters = {};
  parameters.type = cudaGraphNodeTypeConditional;
  parameters.conditional.handle = condition;
  parameters.conditional.type = type;
  parameters.conditional.size = bodies.size();
  cudaGraphNode_t node;
  CHECK(cudaGraphAddNode(&node, graph, last, edges, last_count, &parameters));
  CHECK(cudaStreamUpdateCaptureDependencies(stream, &node, nullptr, 1, cudaStreamSetCaptureDependencies));

  cudaGraph_t *next_body = parameters.conditional.phGraph_out;
  for (const Block &block : bodies) {
    cudaStream_t inner = new_stream();
    CHECK(cudaStreamBeginCaptureToGraph(inner, *next_body++, nullptr, nullptr, 0, cudaStreamCaptureModeRelaxed));
    block(inner);
    CHECK(cudaStreamEndCapture(inner, &graph));
  }
}

void add_loop(cudaStream_t stream, Condition condition, int turns, const Block &block) {
  int *done = nullptr;
  CHECK(cudaMalloc(&done, sizeof(int)));
  cudaStream_t aside = new_stream();
  CHECK(cudaMemsetAsync(done, 0, sizeof(int), aside));
  CHECK(cudaStreamSynchronize(aside));
  Block turn = [&](cudaStream_t inner) {
    block(inner);
    count<<<1, 1, 0, inner>>>(condition, done, turns);
  };
  add_conditional(stream, cudaGraphCondTypeWhile, condition, {turn});
}

// One kernel, captured in a range.
Block named(const char *name, void (*kernel)() = body) {
  return [=](cudaStream_t stream) {
    Range range(name);
    kernel<<<1, 1, 0, stream>>>();
  };
}

// Two kernels for each turn, and those of `first` and `last`.
cudaGraph_t loop_graph(int turns, bool first, bool last) {
  return capture([=](cudaStream_t stream) {
    if (first) before<<<1, 1, 0, stream>>>();
    add_loop(stream, new_condition(stream), turns, named("turn"));
    if (last) after<<<1, 1, 0, stream>>>();
  });
}

// whole: 4 x 8 kernels. head and tail, whose loops come last and first: 4 x 7 each. turn: 36.
void loops() {
  replay("whole", instantiate(loop_graph(3, true, true)), 4);
  replay("head", instantiate(loop_graph(3, true, false)), 4);
  replay("tail", instantiate(loop_graph(3, false, true)), 4);
}

// The graph is only a loop. apart: 3 x 6 kernels. Nothing parts the 3 x 6 of queued.
void bare() {
  cudaGraphExec_t executable = instantiate(loop_graph(3, false, false));
  for (int i = 0; i < 3; i++) {
    replay("apart", executable, 1);
    CHECK(cudaDeviceSynchronize());
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  replay("queued", executable, 3);
}

// branch: 3 x 7 kernels, since a body's copy and memset run as kernels. yes: 9. second: 3. no, first and third: none.
void branches() {
  int *memory = new_zeros();
  cudaGraph_t graph = capture([=](cudaStream_t stream) {
    Condition is_on = new_condition(stream), which = new_condition(stream);
    choose<<<1, 1, 0, stream>>>(is_on, 1);
    Block yes = [=](cudaStream_t inner) {
      Range range("yes");
      body<<<1, 1, 0, inner>>>();
      CHECK(cudaMemsetAsync(memory, 0, 1 << 19, inner));
      CHECK(cudaMemcpyAsync(memory, memory + (1 << 17), 1 << 19, cudaMemcpyDeviceToDevice, inner));
    };
    add_conditional(stream, cudaGraphCondTypeIf, is_on, {yes, named("no")});
    choose<<<1, 1, 0, stream>>>(which, 1);
    add_conditional(stream, cudaGraphCondTypeSwitch, which, {named("first"), named("second"), named("third")});
    after<<<1, 1, 0, stream>>>();
  });
  replay("branch", instantiate(graph), 3);
}

// solve: 3 x (2 + 2 x (2 + 3 x 2)) kernels. inner: 18.
void nested() {
  cudaGraph_t graph = capture([](cudaStream_t stream) {
    before<<<1, 1, 0, stream>>>();
    add_loop(stream, new_condition(stream), 2, [](cudaStream_t outer) {
      Condition condition = new_condition(outer);
      choose<<<1, 1, 0, outer>>>(condition, 1);
      add_loop(outer, condition, 3, named("inner"));
    });
    after<<<1, 1, 0, stream>>>();
  });
  replay("solve", instantiate(graph), 3);
}

// Two graphs run at once, and one of them on two streams in turn. left: 4 x 8 kernels. right: 4 x 12.
void streams() {
  cudaGraphExec_t left = instantiate(loop_graph(3, true, true));
  cudaGraphExec_t right = instantiate(loop_graph(5, true, true));
  cudaStream_t one = new_stream(), two = new_stream(), three = new_stream();
  for (int i = 0; i < 4; i++) {
    replay("left", left, 1, i % 2 ? one : three);
    replay("right", right, 1, two);
  }
}

// The graph is made before the range `measured`, in which CUPTI can be attached.
void late(cudaGraph_t graph) {
  cudaGraphExec_t executable = instantiate(graph);
  Range window("measured");
  replay("solve", executable, 4);
  CHECK(cudaDeviceSynchronize());
}

void late_loop() { late(loop_graph(3, true, true)); }
void late_bare() { late(loop_graph(3, false, false)); }

void late_plain() {
  int *memory = new_zeros();
  late(capture([=](cudaStream_t stream) {
    CHECK(cudaMemsetAsync(memory, 0, 1 << 19, stream));
    before<<<1, 1, 0, stream>>>();
    CHECK(cudaMemcpyAsync(memory, memory + (1 << 17), 1 << 19, cudaMemcpyDeviceToDevice, stream));
    body<<<1, 1, 0, stream>>>();
    CHECK(cudaMemcpyAsync(memory, memory + 1, 4, cudaMemcpyDeviceToDevice, stream));
    CHECK(cudaMemsetAsync(memory, 0, 4, stream));
    after<<<1, 1, 0, stream>>>();
  }));
}

// steady: 2,000 x 102 kernels, with the host well ahead of the GPU.
void steady() { replay("steady", instantiate(loop_graph(50, true, true)), 2000); }

cudaGraph_t with_child(cudaGraph_t child) {
  cudaGraph_t graph;
  cudaGraphNode_t node;
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphAddChildGraphNode(&node, graph, nullptr, 0, child));
  return graph;
}

void update(cudaGraphExec_t executable, cudaGraph_t graph) {
  cudaGraphExecUpdateResultInfo result;
  CHECK(cudaGraphExecUpdate(executable, graph, &result));
  CHECK(cudaGraphDestroy(graph));
}

// Each range gets as many kernels as its name says. No replay is waited for.
void updates() {
  cudaGraphExec_t executable = instantiate(capture(named("prefill 2")));
  replay("replay", executable, 2);
  update(executable, capture(named("decode 3", other)));
  replay("replay", executable, 3);
  update(executable, capture([](cudaStream_t stream) { body<<<1, 1, 0, stream>>>(); }));
  replay("replay", executable, 1);
  update(executable, capture(named("kept 2")));
  replay("replay", executable, 1);

  // An update that fails changes nothing.
  cudaGraphExecUpdateResultInfo result;
  cudaGraph_t longer = capture([](cudaStream_t stream) { named("refused 0")(stream), named("refused 0")(stream); });
  CHECK(cudaGraphExecUpdate(executable, longer, &result) == cudaSuccess);
  cudaGetLastError();
  replay("replay", executable, 1);

  cudaGraph_t clone;
  CHECK(cudaGraphClone(&clone, capture(named("cloned 3"))));
  replay("replay", instantiate(clone), 1);
  replay("replay", instantiate(clone), 2);

  executable = instantiate(with_child(capture(named("child 2"))));
  replay("replay", executable, 2);
  update(executable, with_child(capture(named("new child 3"))));
  replay("replay", executable, 3);
}

// Each range gets as many kernels as its name says.
void deep_updates() {
  auto pair = [](const char *first, const char *second) {
    return capture([=](cudaStream_t stream) { named(first)(stream), named(second, other)(stream); });
  };
  cudaGraphExec_t executable = instantiate(pair("a 1", "b 1"));
  replay("replay", executable, 1);
  update(executable, pair("c 2", "d 2"));
  replay("replay", executable, 2);

  cudaGraph_t parent = with_child(pair("e 1", "f 1"));
  executable = instantiate(parent);
  replay("replay", executable, 1);
  cudaGraphNode_t node;
  size_t one = 1;
  CHECK(cudaGraphGetNodes(parent, &node, &one));
  CHECK(cudaGraphExecChildGraphNodeSetParams(executable, node, pair("g 2", "h 2")));
  replay("replay", executable, 2);

  auto loop = [](const char *name) {
    return capture([=](cudaStream_t stream) {
      before<<<1, 1, 0, stream>>>();
      add_loop(stream, new_condition(stream), 2, named(name));
    });
  };
  executable = instantiate(loop("old turn 2"));
  replay("replay", executable, 1);
  // A body's record does not say whether it was launched before an update, so the replay must have ended.
  CHECK(cudaDeviceSynchronize());
  update(executable, loop("new turn 4"));
  replay("replay", executable, 2);
}

// grow allocates 4 blocks of virtual memory, and shrink releases 2. replay allocates from a graph.
void memory() {
  const size_t block = 16 << 20;
  CHECK(cudaFree(nullptr));
  CUmemAllocationProp properties = {};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr base;
  CUmemGenericAllocationHandle handles[4];
  CHECK(cuMemAddressReserve(&base, 4 * block, 0, 0, 0));
  for (int i = 0; i < 4; i++) {
    Range range("grow");
    CHECK(cuMemCreate(&handles[i], block, &properties, 0));
    CHECK(cuMemMap(base + i * block, block, 0, handles[i], 0));
    CHECK(cuMemSetAccess(base + i * block, block, &access, 1));
  }
  {
    Range range("shrink");
    CHECK(cuMemUnmap(base, block));
    CHECK(cuMemRelease(handles[0]));
    CHECK(cuMemRelease(handles[1]));
    CHECK(cuMemUnmap(base + block, block));
  }

  Range range("replay");
  cudaGraphExec_t executable = instantiate(capture([](cudaStream_t stream) {
    void *scratch;
    CHECK(cudaMallocAsync(&scratch, block, stream));
    body<<<1, 1, 0, stream>>>();
    CHECK(cudaFreeAsync(scratch, stream));
  }));
  CHECK(cudaGraphUpload(executable, nullptr));
  CHECK(cudaGraphLaunch(executable, nullptr));
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaGraphExecDestroy(executable));
  CHECK(cudaDeviceGraphMemTrim(0));
}

int main(int argc, char **argv) {
  const std::map<std::string, void (*)()> cases{
      {"loops", loops},         {"bare", bare},           {"branches", branches},         {"nested", nested},
      {"late_loop", late_loop}, {"late_bare", late_bare}, {"late_plain", late_plain},     {"steady", steady},
      {"streams", streams},     {"updates", updates},     {"deep_updates", deep_updates}, {"memory", memory},
  };
  if (argc != 2 || !cases.count(argv[1])) return 2;
  cases.at(argv[1])();
  CHECK(cudaDeviceSynchronize());
}
