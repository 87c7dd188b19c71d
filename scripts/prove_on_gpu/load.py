"""Keeps one GPU busy: `load.py UUID SECONDS [all_threads|one_thread|bad_address|matrices]`."""

import ctypes
import importlib
import os
import sys
import time

HELD_BYTES = 1 << 30
LAUNCHES_AT_ONCE = 10

KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 out) {
    .reg .f32 x; .reg .u32 n; .reg .u64 address; .reg .pred more;
    mov.u32 n, %tid.x;
    cvt.rn.f32.u32 x, n;
again:
    fma.rn.f32 x, x, 0fBF7FFFF0, 0f3F9E0652;
    add.u32 n, n, 1;
    setp.lt.u32 more, n, 100000;
    @more bra again;
    ld.param.u64 address, [out];
    st.global.f32 [address], x;
    ret;
}
"""


def spin(seconds: float, kind: str) -> None:
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(function: str, *arguments: object) -> None:
        if status := cuda[function](*arguments):
            sys.exit(f"{function} failed with CUDA error {status}")

    context, module, kernel, memory = (ctypes.c_void_p() for _ in range(4))
    call("cuInit", 0)
    call("cuCtxCreate_v2", ctypes.byref(context), 0, 0)
    call("cuModuleLoadData", ctypes.byref(module), KERNEL)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"spin")
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(HELD_BYTES))
    if kind == "bad_address":
        memory = ctypes.c_void_p(0x1000)
    parameters = ctypes.pointer(ctypes.pointer(memory))
    blocks, threads = (1, 1) if kind == "one_thread" else (8192, 256)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for _ in range(LAUNCHES_AT_ONCE):
            call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, None, parameters, None)
        call("cuCtxSynchronize")


def multiply_matrices(seconds: float) -> None:
    # Imported by name, so that the type check needs no PyTorch.
    torch = importlib.import_module("torch")
    matrix = torch.randn((16_384, 16_384), device="cuda", dtype=torch.bfloat16)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for _ in range(LAUNCHES_AT_ONCE):
            torch.mm(matrix, matrix)
        torch.cuda.synchronize()


def main(uuid: str, seconds: str, kind: str = "all_threads") -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = uuid
    if kind == "matrices":
        multiply_matrices(float(seconds))
    else:
        spin(float(seconds), kind)


if __name__ == "__main__":
    main(*sys.argv[1:])
