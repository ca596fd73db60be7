"""Checks netbench's declarations of the CUDA driver and NVML against NVIDIA's real headers."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest

from netbench.agent.gpus import nvml
from support import nccl_double, needs

pytestmark = [pytest.mark.parallel, pytest.mark.slow]
CUDA_SOURCES = Path(__file__).parents[2] / "rust/core/src/transport/cuda"
RUST_SIZES = {"c_int": 4, "c_uint": 4, "usize": 8, "u64": 8, "c_ulonglong": 8}
RUST_CONSTANTS = {
    "NOT_READY": "CUDA_ERROR_NOT_READY",
    "NON_BLOCKING_STREAM": "CU_STREAM_NON_BLOCKING",
    "ATTRIBUTE_INTEGRATED": "CU_DEVICE_ATTRIBUTE_INTEGRATED",
    "ATTRIBUTE_GPU_DIRECT_RDMA": "CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED",
    "ATTRIBUTE_DMA_BUF": "CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED",
    "HANDLE_DMA_BUF": "CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD",
    "CAPTURE_THREAD_LOCAL": "CU_STREAM_CAPTURE_MODE_THREAD_LOCAL",
    "MEMHOSTALLOC_PORTABLE": "CU_MEMHOSTALLOC_PORTABLE",
}
# A parameter is described by its size, or if it is a pointer, by 1000 plus the size of its target.
# A pointer to bytes or to something opaque is OPAQUE, and matches any pointer.
POINTER = OPAQUE = 1000
PRELUDE = """
#include <cstddef>
#include <type_traits>
template <class Parameter> constexpr bool is(int wanted) {
  using Target = std::remove_pointer_t<Parameter>;
  if constexpr (std::is_class_v<Parameter>) return wanted == 1000 && sizeof(Parameter) == 8;
  else if constexpr (!std::is_pointer_v<Parameter>) return wanted == sizeof(Parameter);
  else if constexpr (std::is_void_v<Target>) return wanted >= 1000;
  else if constexpr (requires { sizeof(Target); })
    return wanted == 1000 || wanted == 1000 + sizeof(Target);
  else return wanted == 1000;
}
template <int... wanted, class Result, class... Parameters>
constexpr bool takes(Result (*)(Parameters...)) {
  return sizeof(Result) == 4 && (is<Parameters>(wanted) && ...);
}
#define TEXT(name) #name
#define EXPANDED(name) TEXT(name)
"""


def compiles(header, checks):
    """Returns the compiler's errors."""
    assertions = "".join(f"static_assert({check}, TEXT(({check})));\n" for check in checks)
    source = f"{PRELUDE}\n#include <{header}>\n{assertions}"
    include = nccl_double.wheels() / "cu13/include"
    command = [
        needs.program("g++"),
        "-std=c++20",
        "-w",
        "-fsyntax-only",
        f"-I{include}",
        "-xc++",
        "-",
    ]
    return subprocess.run(command, input=source, text=True, capture_output=True).stderr


def function_checks(name, parameters):
    yield f"takes<{', '.join(map(str, parameters))}>({name})"
    # The headers rename an old function to its newest version, but a symbol lookup does not.
    yield f'sizeof(EXPANDED({name})) == sizeof("{name}")'


def rust_parameter(text):
    if not text.startswith("*"):
        return RUST_SIZES.get(text, OPAQUE)
    target = text.split(" ", 1)[1]
    if target in ("u8", "c_char", "c_void"):
        return OPAQUE
    return POINTER + RUST_SIZES.get(target, 8)


def test_the_cuda_declarations_match_cuda_h():
    source = "".join(path.read_text() for path in CUDA_SOURCES.glob("*.rs"))
    functions = re.findall(r"fn (cu[A-Z]\w+)\(([^)]*)\) -> c_int;", source)
    assert len(functions) == len(re.findall(r"fn cu[A-Z]", source)) > 30
    checks = [
        check
        for name, parameters in functions
        for check in function_checks(
            name, (rust_parameter(p.strip()) for p in parameters.split(",") if p.strip())
        )
    ]
    values = dict(re.findall(r"const (\w+): \w+ = (\d+);", source))
    checks += [f"{RUST_CONSTANTS[name]} == {value}" for name, value in values.items()]
    assert not compiles("cuda.h", checks)


def ctypes_parameter(kind):
    if kind in (ctypes.c_void_p, ctypes.c_char_p):
        return OPAQUE
    return (
        POINTER + ctypes.sizeof(kind._type_) if hasattr(kind, "contents") else ctypes.sizeof(kind)
    )


def test_the_nvml_declarations_match_nvml_h():
    checks = [
        check
        for name, parameters in nvml.FUNCTIONS.items()
        for check in function_checks(name, map(ctypes_parameter, parameters))
    ]
    for name, value in vars(nvml).items():
        if isinstance(value, int) and name.lower().startswith("nvml"):
            checks.append(f"{name} == {value}")
        for field, _ in getattr(value, "_fields_", ()):
            checks.append(f"offsetof({name}, {field}) == {getattr(value, field).offset}")
    assert not compiles("nvml.h", checks)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("cuDeviceGetCount", [POINTER + 8]), ("cuInit", [4, 4]), ("cuMemAlloc", [POINTER + 8, 8])],
)
def test_a_wrong_declaration_is_caught(name, parameters):
    assert compiles("cuda.h", function_checks(name, parameters))
