"""Shows that `gpuinv-agent diag` catches faults that are planted in its own kernels.

This needs an agent that was built with `--features planted-faults`. Nothing harms the GPU.
"""

from pathlib import Path

from diag_run import DiagRun
from site_under_test import Site
from verdicts import Verdicts

ARITHMETIC = ["compute", "fp32", "fp64", "tensor"]
COPIES = ["memory_bandwidth", "host_to_device", "device_to_host"]
# Each fault, the tests that must fail, and what they must say. A fault in memory is in every
# buffer, so only the end of its address is certain.
FAULTS = [
    ("flipped_bit", ["memory", "memory_bandwidth", "device_to_host"], "address 0x12344 holds"),
    ("flipped_read", ["memory", "host_to_device"], "address 0x12344 holds"),
    ("stuck_bit", ["memory"], "12344 holds"),
    ("coupled_bits", ["memory"], "12344 holds"),
    ("alias", ["memory"], "0x112340"),
    ("wrong_unit", ARITHMETIC, "are wrong, from SM 5"),
    ("lost_work", ["memory", *ARITHMETIC, *COPIES], "work never ran"),
]


def prove(site: Site, verdicts: Verdicts, agent: Path) -> None:
    verdicts.heading("gpuinv-agent diag with planted faults")
    for fault, tests, words in FAULTS:
        run = DiagRun.start(site, program=("env", f"GPUINV_PLANT={fault}", str(agent.resolve())))
        for test in tests:
            result = run.results[test]
            verdicts.expect(
                run.status == 2 and result["result"] == "failed" and words in result["detail"],
                f"{fault}, {test} {result['result']}: {result['detail']}",
            )
