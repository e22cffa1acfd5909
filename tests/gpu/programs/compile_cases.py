"""Prints the graphs and graph breaks that torch.compile finds in several models, as JSON."""

import json

import torch
from torch import nn
from torch._dynamo.utils import counters


class Block(nn.Linear):
    def __call__(self, x):  # As Hugging Face's layers do.
        return super().__call__(x).relu()


class Breaking(nn.Linear):
    def forward(self, x):
        x = super().forward(x)
        torch._dynamo.graph_break()
        return x.sin()


def model(last=nn.Linear):
    return nn.Sequential(Block(4, 4), Block(4, 4), last(4, 4)).cuda()


def whole_step(backend):
    net = model()
    optimizer = torch.optim.AdamW(net.parameters())

    def step(x):
        net(x).sum().backward()
        optimizer.step()

    return torch.compile(step, backend=backend)


def optimizer_step(backend):
    net = model()
    net(torch.ones(2, 4, device="cuda")).sum().backward()
    step = torch.compile(torch.optim.SGD(net.parameters(), momentum=0.9).step, backend=backend)
    return lambda _: step()


def asking_for_the_profiler(x):
    return x.sin() if torch.autograd._profiler_enabled() else x.sin().cos()


def graphs_of(make):
    torch._dynamo.reset()
    counters.clear()
    sizes = []
    function = make(lambda graph, _: sizes.append(len(graph.graph.nodes)) or graph.forward)
    for _ in range(3):
        function(torch.ones(2, 4, device="cuda"))
    return [sizes, sum(counters["graph_break"].values()), counters["frames"]["total"]]


CASES = [
    lambda backend: torch.compile(model(), backend=backend, fullgraph=True),
    lambda backend: torch.compile(model(Breaking), backend=backend),
    whole_step,
    optimizer_step,
    lambda backend: torch.compile(model().__call__, backend=backend),
    lambda backend: torch.compile(asking_for_the_profiler, backend=backend),
]
print(json.dumps([graphs_of(case) for case in CASES]))
