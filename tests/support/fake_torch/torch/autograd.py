from torch._C import _autograd

_enable_profiler = _autograd._enable_profiler
_disable_profiler = _autograd._disable_profiler
_profiler_enabled = _autograd._profiler_enabled
