"""Prints the rows of `LAYOUTS` in host/capture/src/probes/pytorch/cuhost_shapes.py, from PyTorch's own headers.

python tools/torch_layouts.py torch-2.11.0-*.whl ...

Any platform's wheel will do, since only its headers are read. They are compiled here with g++.
"""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

# In the order of the fields of `Layout`.
VALUES = [
    "offsetof(at::RecordFunction, inputs_)",
    "offsetof(c10::TensorImpl, sizes_and_strides_)",
    "offsetof(c10::TensorImpl, data_type_)",
    "offsetof(c10::detail::ListImpl, list)",
    "long(c10::ScalarType::Undefined)",
    *[f"long(c10::IValue::Tag::{tag})" for tag in ("Tensor", "Double", "Int", "Bool", "GenericList")],
    "offsetof(torch::autograd::Node, sequence_nr_)",
    "sizeof(torch::autograd::get_current_node()) / sizeof(void *)",
]

# What host/collector/src/operators/torch.rs takes for granted in every version.
ASSUMPTIONS = [
    "sizeof(c10::IValue) == 16 && offsetof(c10::IValue, tag) == 8",
    "sizeof(c10::impl::SizesAndStrides) == 88 && C10_SIZES_AND_STRIDES_MAX_INLINE_SIZE == 5",
    "sizeof(at::RecordFunctionCallback) == 40 && int(at::RecordScope::NUM_SCOPES) == 10",
    "offsetof(at::RecordFunctionCallback, scopes_) == 24 && offsetof(at::RecordFunctionCallback, needs_inputs_) == 34",
    "std::is_same_v<decltype(at::RecordFunctionCallback::scopes_), std::array<bool, 10>>",
    "offsetof(at::RecordFunction, sequence_nr_) + sizeof(int64_t) == offsetof(at::RecordFunction, inputs_)",
    "int(at::RecordScope::FUNCTION) == 0 && int(at::RecordScope::BACKWARD_FUNCTION) == 1",
    "offsetof(std::_Sp_counted_base<>, _M_use_count) == 8 && sizeof(c10::intrusive_ptr_target) == 16",
]

# Wheels for Linux had the old ABI of the C++ library until this version.
LAST_WITH_OLD_ABI = (2, 6)


def layout(include: Path, new_abi: bool) -> tuple[int, ...]:
    source = "#include <ATen/record_function.h>\n#include <torch/csrc/autograd/function.h>\n"
    source += "".join(f"static_assert({assumption});\n" for assumption in ASSUMPTIONS)
    source += f"long values[] = {{{', '.join(VALUES)}}};\n"
    flags = ["-std=c++20", "-w", "-fno-access-control", "-DNDEBUG", f"-D_GLIBCXX_USE_CXX11_ABI={int(new_abi)}"]
    command = ["g++", *flags, f"-I{include}", "-S", "-o-", "-xc++", "-"]
    assembly = subprocess.check_output(command, input=source, text=True)
    numbers = re.findall(r"\.(?:quad|xword)\s+(\d+)", assembly.partition("\nvalues:")[2])
    return tuple(map(int, numbers[: len(VALUES)]))


def main() -> None:
    for wheel in sys.argv[1:]:
        major, minor = map(int, Path(wheel).name.split("-")[1].split(".")[:2])
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder, [name for name in archive.namelist() if name.startswith("torch/include/")])
            for new_abi in (False, True) if (major, minor) <= LAST_WITH_OLD_ABI else (True,):
                values = layout(Path(folder, "torch/include"), new_abi)
                print(f'    Build("{major}.{minor}", {new_abi}): Layout{values},', flush=True)


if __name__ == "__main__":
    main()
