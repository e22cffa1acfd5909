"""Prints what an app could see of cuhost's hook. The output must be the same with and without it."""

import copy
import dataclasses
import inspect
import pickle
import sys
import traceback

import torch
from torch import nn
from torch.autograd import ProfilerConfig, ProfilerState, _disable_profiler, _enable_profiler, profiler_legacy

data = torch.ones(2, 4, device=sys.argv[1])


def profilers() -> None:
    print(torch.autograd._profiler_enabled(), torch._C._autograd._profiler_type())
    config = ProfilerConfig(ProfilerState.NVTX, *[False] * 5, torch._C._profiler._ExperimentalConfig())
    for enable in (_enable_profiler, torch._C._autograd._enable_profiler):
        enable(config, set())
        print(torch.autograd._profiler_enabled())
        data.neg()
        _disable_profiler()
    with profiler_legacy.profile() as legacy:
        data.cos()
    print([event.name for event in legacy.function_events])
    schedule = torch.profiler.schedule(wait=1, warmup=1, active=1, repeat=2)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], schedule=schedule) as profile:
        for _ in range(6):
            data.tan()
            profile.step()
    print(sum(event.name == "aten::tan" for event in profile.events()))
    data.sin()


@dataclasses.dataclass
class Unhashable(nn.Module):
    def __post_init__(self) -> None:
        super().__init__()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x


def modules() -> None:
    net = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).to(data.device)
    print(Unhashable()(data).shape)
    for variant in (copy.deepcopy(net), pickle.loads(pickle.dumps(net)), torch.jit.script(net)):
        print(variant(data).shape)
    print(torch.jit.trace(net, data)(data).shape, torch.fx.symbolic_trace(net).code)
    print(torch.export.export(net, (data,)).graph_module.code)
    try:
        net(data.T)
    except RuntimeError:
        print(traceback.format_exc())


def functions() -> None:
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
    torch.optim.lr_scheduler.StepLR(optimizer, 1)
    for function in (nn.Module.__call__, torch.optim.SGD.step, torch.utils.data.DataLoader.__iter__):
        print(pickle.loads(pickle.dumps(function)) is function, inspect.signature(function))
    print(torch.optim.SGD.step.__wrapped__.__code__.co_name)


profilers()
modules()
functions()
