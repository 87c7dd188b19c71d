"""Keeps one GPU busy through the CUDA driver alone: `load.py UUID SECONDS`."""

import ctypes
import os
import sys
import time

HELD_BYTES = 1 << 30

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


def spin(uuid: str, seconds: float) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = uuid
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
    parameters = ctypes.pointer(ctypes.pointer(memory))
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        call("cuLaunchKernel", kernel, 8192, 1, 1, 256, 1, 1, 0, None, parameters, None)
        call("cuCtxSynchronize")


if __name__ == "__main__":
    spin(sys.argv[1], float(sys.argv[2]))
