// PyTorch's RecordFunction callbacks, with its signatures, so that the compiler lays down the same calling convention.
#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>
#include <vector>

namespace at {
class Tensor;
}

namespace torch::autograd {

struct Node : std::enable_shared_from_this<Node> {
  virtual ~Node() = default;
  int64_t number;
};

static thread_local std::shared_ptr<Node> current_node;

std::shared_ptr<Node> get_current_node() { return current_node; }

namespace impl {
void set_grad_accumulator(const at::Tensor &, std::weak_ptr<Node>) {}
} // namespace impl

} // namespace torch::autograd

namespace at {

struct ObserverContext {
  virtual ~ObserverContext() = default;
};

// Its caller puts the inputs among these bytes.
struct RecordFunction {
  const char *name() const;
  const char *text;
  char rest[300];
};

struct RecordFunctionCallback {
  std::unique_ptr<ObserverContext> (*start)(const RecordFunction &);
  void (*end)(const RecordFunction &, ObserverContext *);
  double sampling_probability;
  std::array<bool, 10> scopes;
  bool needs_inputs, needs_outputs, needs_ids;
};

static std::vector<RecordFunctionCallback> callbacks;
static std::vector<bool> is_enabled;

const char *RecordFunction::name() const { return text; }

uint64_t addGlobalCallback(RecordFunctionCallback callback) {
  callbacks.push_back(callback);
  is_enabled.push_back(true);
  return callbacks.size();
}

void removeCallback(uint64_t handle) {
  if (!is_enabled.at(handle - 1)) std::abort();
  is_enabled[handle - 1] = false;
}

// Runs an operator, and returns whether it was observed.
extern "C" bool run_operator(const RecordFunction &record, void (*body)()) {
  for (size_t place = 0; place < callbacks.size(); place++) {
    RecordFunctionCallback callback = callbacks[place];
    if (is_enabled[place] && callback.scopes[0] && callback.needs_inputs) {
      std::unique_ptr<ObserverContext> context = callback.start(record);
      body();
      callback.end(record, context.get());
      return true;
    }
  }
  body();
  return false;
}

namespace sequence_number {
static const uint64_t *node_count;
uint64_t peek() { return *node_count; }
extern "C" void count_nodes_at(const uint64_t *count) { node_count = count; }
} // namespace sequence_number

// Runs one of autograd's nodes, and returns how many callbacks it had. Its hooks run after it, as part of its task.
extern "C" int run_node(const RecordFunction &record, int64_t number, void (*body)(), void (*hooks)()) {
  auto task = std::make_shared<torch::autograd::Node>();
  task->number = number;
  auto outer = std::exchange(torch::autograd::current_node, task);
  std::vector<RecordFunctionCallback> active;
  for (size_t place = 0; place < callbacks.size(); place++)
    if (is_enabled[place] && callbacks[place].scopes[1]) active.push_back(callbacks[place]);
  for (RecordFunctionCallback &callback : active) callback.start(record);
  body();
  for (RecordFunctionCallback &callback : active) callback.end(record, nullptr);
  hooks();
  torch::autograd::current_node = outer;
  if (task.use_count() != 1) std::abort();
  return active.size();
}

} // namespace at
