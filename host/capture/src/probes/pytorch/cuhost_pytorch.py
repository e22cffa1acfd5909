"""Adds NVTX ranges to PyTorch, and lends the line of a backward pass to the threads that run it.

The app must behave as it does without this. Only the app's own function runs outside a `Hook`'s guard, and a hook calls
none of the app's code. torch.compile traces through a wrapper only as far as the test of `is_compiling`, and is told
never to compile the hook's frames on their own.
"""

from __future__ import annotations

import ctypes
import functools
import gc
import sys
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

import cuhost_causes
import cuhost_guard
import cuhost_inductor
import cuhost_operators
import cuhost_shapes
import cuhost_tensors
import cuhost_watch
from cuhost_causes import HAS_CLOSURE
from cuhost_guard import Hook, collector, collector_builtin, collector_function, hide_frame, say_note

Function = Callable[..., Any]

THIS_FILE = sys._getframe().f_code

# The values of `switches`, which are the names of variables.
RANGES = "CUHOST_PYTORCH"
OPERATORS = "CUHOST_PYTORCH_OPERATORS"
SHAPES = "CUHOST_PYTORCH_SHAPES"
LINES = "CUHOST_PYTHON_LINES"
TENSORS = "CUHOST_PYTORCH_TENSORS"
WATCH = "CUHOST_PYTORCH_WATCH"


def always() -> bool:
    return True


# These are set once torch has been imported. Until then, and if that fails, every wrapper only passes its call on.
is_compiling: Function = always
# The number that the next autograd node of this thread will get.
next_node: Function = int
# This is set where the collector observes operators.
passes: cuhost_shapes.Passes | None = None
# Under --watch, this is true only inside a window. Between windows a wrapper does no more than mark a step.
is_awake = ctypes.c_bool(True)

push_range = collector_builtin("push_range")
pop_range = collector_builtin("pop_range")
# These four do a pass's range, operators and lines in one call. Code that runs once a step has left the caches, and is slow.
begin_backward = collector_builtin("begin_backward")
end_backward = collector_builtin("end_backward")
begin_optimizer_step = collector_builtin("begin_optimizer_step")
end_optimizer_step = collector_builtin("end_optimizer_step")
label_module = collector_builtin("label_module")
forget_module = collector_builtin("forget_module")
# This returns how many calls of modules the thread is then inside, or 0 for a module that has no label.
enter_module = collector_builtin("enter_module")
leave_module = collector_builtin("leave_module")

# By id, since a module need not be hashable.
module_watchers: dict[int, list[weakref.ref[Any]]] = {}

torch_hook = Hook("torch")
module_hook = Hook("torch.nn.Module")
node_hook = Hook("backward passes for their modules")
graph_hook = Hook("graph replays for their steps", say_note)


def after_import(module: ModuleType, switches: set[str]) -> None:
    if module.__name__ == "torch":
        with torch_hook:
            instrument_torch(module, switches)
    elif module.__name__ == "torch._dynamo":
        with torch_hook:
            for code in (THIS_FILE, cuhost_causes.THIS_FILE, cuhost_guard.THIS_FILE, cuhost_operators.THIS_FILE):
                hide_from_compiler(code, module.eval_frame.skip_code)
            hide_from_compiler(cuhost_shapes.THIS_FILE, module.eval_frame.skip_code)
            hide_from_compiler(cuhost_tensors.THIS_FILE, module.eval_frame.skip_code)
            hide_from_compiler(cuhost_watch.THIS_FILE, module.eval_frame.skip_code)
        if RANGES in switches:
            with Hook("recompilations"):
                name_recompilations(module.convert_frame)
    elif module.__name__.startswith("torch._inductor."):
        if passes is not None:
            cuhost_inductor.after_import(module)
    elif RANGES in switches:
        # This early, so that torch.fx and the compiler take the wrapper for PyTorch's own method.
        with module_hook:
            add_module_ranges(module.Module, marks_steps=WATCH in switches)


def instrument_torch(torch: ModuleType, switches: set[str]) -> None:
    global is_compiling, passes, is_awake
    if not torch.backends.cuda.is_built():
        return
    is_compiling = torch.compiler.is_dynamo_compiling

    if WATCH in switches:
        is_awake = cuhost_watch.window_flag()
        with graph_hook:
            mark_graph_replays(torch.cuda.CUDAGraph)
    if LINES in switches and RANGES not in switches:
        with Hook("backward passes for their lines"):
            replace_backward(torch, lending_line)
    if SHAPES in switches:
        with cuhost_shapes.hook:
            passes = cuhost_shapes.observe_operators(torch)
    if RANGES in switches:
        with Hook("backward passes"):
            replace_backward(torch, with_backward_range)
        with node_hook:
            add_node_ranges(torch)
        with cuhost_causes.task_hook:
            cuhost_causes.follow_tasks(wrap, is_awake)
        with Hook("DataLoader"):
            add_loader_ranges(torch.utils.data.dataloader)
        with Hook("optimizers"):
            mark = cuhost_watch.mark_optimizer_step if WATCH in switches else None
            replace_optimizer_steps(torch, lambda step: with_optimizer_range(step, mark))
        with Hook("the garbage collector"):
            add_collection_ranges()
    if TENSORS in switches:
        with cuhost_tensors.hook:
            cuhost_tensors.install(torch, wrap, labelled_parts)
            if RANGES not in switches:
                replace_optimizer_steps(torch, counting_steps)
    if OPERATORS in switches:
        with cuhost_operators.hook:
            cuhost_operators.OperatorRanges(torch).install()


def hide_from_compiler(code: CodeType, skip_code: Function) -> None:
    skip_code(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            hide_from_compiler(constant, skip_code)


def wrap(
    function: Function,
    hook: Hook,
    begin: Function,
    end: Function,
    *,
    with_keywords: bool = False,
    mark: Function | None = None,
) -> Function:
    """Returns `function` between `begin` and `end`. Both get its positional arguments, and `begin` may get the others.

    `mark` gets the positional arguments first, and between windows too.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return function(*args, **kwargs)
        has_begun = False
        try:
            is_on = hook.is_on and torch_hook.is_on
            if is_on and mark is not None:
                mark(args)
            if is_on and is_awake.value:
                if with_keywords:
                    begin(args, kwargs)
                else:
                    begin(args)
                has_begun = True
        except Exception as error:  # noqa: BLE001
            hook.fail(error)
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            try:
                if has_begun:
                    end(args)
            except Exception as error:  # noqa: BLE001
                hook.fail(error)

    # Code that unwraps PyTorch's own wrapper, once, must reach the same function as without this one.
    wrapper.__wrapped__ = getattr(function, "__wrapped__", function)
    return wrapper


def with_range(label: str, function: Function) -> Function:
    encoded = label.encode()
    return wrap(function, Hook(label), lambda _: push_range(encoded), lambda _: pop_range())


def with_backward_range(run_backward: Function) -> Function:
    def begin(args: tuple[Any, ...]) -> None:
        begin_backward(cuhost_causes.backward_flags(args))

    return wrap(run_backward, Hook("autograd.backward"), begin, end_backward)


def with_optimizer_range(step: Function, mark: Function | None) -> Function:
    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        begin_optimizer_step(args[0] if args else None, 0 if closure is None else HAS_CLOSURE)

    def end(args: tuple[Any, ...]) -> None:
        end_optimizer_step()
        cuhost_tensors.count_step(args)

    return wrap(step, Hook("optimizer.step"), begin, end, with_keywords=True, mark=mark)


def add_node_ranges(torch: ModuleType) -> None:
    global next_node
    if passes is not None:
        # The collector follows the nodes itself.
        next_node = cuhost_shapes.next_node
        return
    next_node = torch._C._autograd._get_sequence_nr
    nodes = cuhost_causes.NodeRanges(torch)
    replace_backward(torch, lambda run_backward: wrap(run_backward, node_hook, nodes.begin, nodes.end))


def add_module_ranges(module_class: Any, marks_steps: bool) -> None:
    call = module_class.__call__
    module_class.__call__ = with_module_range(call, marks_steps)
    # The method is defined under another name, by which pickle looks for it.
    setattr(module_class, call.__name__, module_class.__call__)
    # Where it can, the collector does the wrapper's work for the calls of a model's parts.
    shorten = collector_function("cuhost_shorten_module_calls", *[ctypes.py_object] * 3)
    shorten(module_class.__call__, call, cuhost_watch.parts)


def with_module_range(call: Function, marks_steps: bool) -> Function:
    """As `wrap`, but with no further frame: this runs for every module, and the collector knows a call by its frame."""

    @functools.wraps(call)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return call(*args, **kwargs)
        depth = 0
        try:
            is_on = module_hook.is_on and torch_hook.is_on and len(args) > 0
            if is_on and marks_steps:
                if id(args[0]) not in cuhost_watch.parts:
                    cuhost_watch.mark_model_call(args[0])
                is_on = is_awake.value
            if is_on:
                depth = enter_module(args[0], next_node())
                if not depth:
                    label_modules(args[0])
                    depth = enter_module(args[0], next_node())
                if depth == 1 and passes is not None:
                    passes.enter(args, kwargs)
        except Exception as error:  # noqa: BLE001
            module_hook.fail(error)
        try:
            return call(*args, **kwargs)
        except BaseException as error:
            hide_frame(error)
            raise
        finally:
            try:
                if depth:
                    leave_module(next_node())
                if depth == 1 and passes is not None:
                    cuhost_shapes.leave_pass()
            except Exception as error:  # noqa: BLE001
                module_hook.fail(error)

    return wrapper


def label_modules(root: Any) -> None:
    for label, module in labelled_parts(root):
        # A callback written in Python could swallow a Ctrl-C. So the two that a module needs are built-ins.
        key = id(module)
        forgetters = [functools.partial(forget_module, key), functools.partial(module_watchers.pop, key)]
        module_watchers[key] = [weakref.ref(module, forget) for forget in forgetters]
        label_module(module, label.encode(errors="replace"))
    cuhost_tensors.list_model(root)


def labelled_parts(root: Any) -> Iterator[tuple[str, Any]]:
    """Labels a module by its class, and those inside it by class and path."""
    for path, module in named_modules(root, "", set()):
        path = path.replace("_orig_mod", "").strip(".").replace("..", ".")  # What torch.compile adds.
        yield f"{type(module).__name__}: {path}" if path else type(module).__name__, module


def named_modules(module: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """PyTorch's own method hashes each module, which fails for a dataclass, and the app may override it."""
    if module is None or id(module) in seen:
        return
    seen.add(id(module))
    yield path, module
    for name, child in list(vars(module).get("_modules", {}).items()):
        yield from named_modules(child, f"{path}.{name}", seen)


def replace_backward(torch: ModuleType, make_wrapper: Callable[[Function], Function]) -> None:
    """Wraps the one function through which backward() and grad() reach the autograd engine."""
    torch.autograd._engine_run_backward = make_wrapper(torch.autograd._engine_run_backward)


def lending_line(run_backward: Function) -> Function:
    lend = collector_builtin("lend_line")
    take_back = collector_builtin("take_line_back")
    return wrap(run_backward, Hook("backward passes for their lines"), lend, take_back)


def add_loader_ranges(loader: ModuleType) -> None:
    loader.DataLoader.__iter__ = with_range("DataLoader.start", loader.DataLoader.__iter__)
    loader._BaseDataLoaderIter.__next__ = with_range("DataLoader.next", loader._BaseDataLoaderIter.__next__)


def replace_optimizer_steps(torch: ModuleType, make_wrapper: Callable[[Function], Function]) -> None:
    """Every optimizer class passes its step through profile_hook_step, once, when it is first used."""
    hook_step = torch.optim.Optimizer.profile_hook_step

    @functools.wraps(hook_step)
    def hook_and_wrap_step(*args: Any, **kwargs: Any) -> Function:
        return make_wrapper(hook_step(*args, **kwargs))

    torch.optim.Optimizer.profile_hook_step = staticmethod(hook_and_wrap_step)


def counting_steps(step: Function) -> Function:
    return wrap(step, cuhost_tensors.hook, nothing, cuhost_tensors.count_step)


def nothing(_args: object) -> None:
    pass


def mark_graph_replays(graph_class: Any) -> None:
    graph_class.replay = wrap(graph_class.replay, graph_hook, nothing, nothing, mark=cuhost_watch.mark_graph_replay)


def name_recompilations(converter: ModuleType) -> None:
    """Adds an empty range, named after the guard that failed, whenever torch.compile compiles a function again."""
    explain = getattr(converter, "get_and_maybe_log_recompilation_reasons", None)
    if explain is None:
        return
    hook = Hook("recompilations")

    @functools.wraps(explain)
    def explain_in_range(*args: Any, **kwargs: Any) -> Any:
        reasons = explain(*args, **kwargs)
        with hook:
            if hook.is_on and not kwargs.get("skip_logging"):
                # A reason starts with the number of the compilation whose guard it is, as in `0/1: `.
                guard = str(reasons[0]).partition("\n")[0].split(": ", 1)[-1] if reasons else "unknown"
                push_range(f"torch.compile recompiles: {guard[:300]}".encode(errors="replace"))
                pop_range()
        return reasons

    converter.get_and_maybe_log_recompilation_reasons = explain_in_range  # type: ignore[attr-defined]


def add_collection_ranges() -> None:
    """Python would run a pending signal's handler inside a callback written in Python, and discard what it raises."""
    gc.callbacks.append(collector_builtin("mark_collection"))


collector.cuhost_hook_started()
