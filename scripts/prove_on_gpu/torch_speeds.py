"""Prints what PyTorch reaches on one GPU, as JSON: `torch_speeds.py UUID`."""

import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable

MATRIX_SIZE = 8192
TENSOR_SECONDS = 8
COPY_SECONDS = 2


def measure(uuid: str) -> dict[str, float]:
    os.environ["CUDA_VISIBLE_DEVICES"] = uuid
    # Imported by name, so that the type check needs no PyTorch.
    torch = importlib.import_module("torch")

    def median_rate(call: Callable[[], object], amount: float, calls: int, seconds: float) -> float:
        rates: list[float] = []
        torch.cuda.synchronize()
        end = time.monotonic() + seconds
        while (start := time.monotonic()) < end or len(rates) < 3:
            for _ in range(calls):
                call()
            torch.cuda.synchronize()
            rates.append(calls * amount / (time.monotonic() - start))
        return statistics.median(rates)

    source = torch.rand(1 << 30, device="cuda")
    target = torch.empty_like(source)
    host = torch.rand(1 << 28).pin_memory()
    part = target[: len(host)]
    shape = (MATRIX_SIZE, MATRIX_SIZE)
    left, right = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for _ in range(2))
    return {
        "host_to_device": median_rate(lambda: part.copy_(host), host.nbytes / 1e9, 1, COPY_SECONDS),
        "device_to_host": median_rate(lambda: host.copy_(part), host.nbytes / 1e9, 1, COPY_SECONDS),
        "memory_bandwidth": median_rate(
            lambda: target.copy_(source), 2 * source.nbytes / 1e9, 8, COPY_SECONDS
        ),
        "tensor": median_rate(lambda: left @ right, 2 * MATRIX_SIZE**3 / 1e12, 32, TENSOR_SECONDS),
        "sm_count": torch.cuda.get_device_properties(0).multi_processor_count,
    }


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
