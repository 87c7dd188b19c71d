"""`gpuinv-agent opencl --raw` and the server's OpenCL facts, against `clinfo --raw`."""

import re
import shutil

from site_under_test import Site
from verdicts import Verdicts

LEAST_COVERAGE = 0.95
LINE = re.compile(r"^(\[\S+\])? *(CL_\w+) *(.*?) *$", re.MULTILINE)
NO_LUID = ("CL_DEVICE_LUID_VALID_KHR", "CL_FALSE")
FACTS = {
    "sm_count": "CL_DEVICE_MAX_COMPUTE_UNITS",
    "warp_size": "CL_DEVICE_WARP_SIZE_NV",
    "registers": "CL_DEVICE_REGISTERS_PER_BLOCK_NV",
    "shared_memory": "CL_DEVICE_LOCAL_MEM_SIZE",
    "max_threads": "CL_DEVICE_MAX_WORK_GROUP_SIZE",
}


def properties(raw: str) -> dict[tuple[str, str], str]:
    return {(owner, name): value for owner, name, value in LINE.findall(raw)}


def compare(site: Site, verdicts: Verdicts) -> None:
    if shutil.which("clinfo") is None:
        verdicts.heading("Skipped: clinfo is not installed")
        return
    verdicts.heading("Against clinfo")
    theirs = properties(site.output("clinfo", "--raw"))
    ours = properties(site.output("gpuinv-agent", "opencl", "--raw"))
    shared = theirs.keys() & ours.keys()
    lacking = sorted(name for _, name in theirs.keys() - shared)
    verdicts.expect(
        len(shared) >= LEAST_COVERAGE * len(theirs) > 0,
        f"{len(shared)} of its {len(theirs)} properties; lacking {lacking}",
    )
    # Where the driver gave clinfo no value, clinfo prints its own error text or leftover bytes.
    valueless = {key for key, value in theirs.items() if re.fullmatch(r"<.* : error -\d+>", value)}
    invalid = (owner for (owner, name), value in theirs.items() if (name, value) == NO_LUID)
    valueless |= {(owner, "CL_DEVICE_LUID_KHR") for owner in invalid}
    print(f"        {len(valueless)} have no value: {sorted(name for _, name in valueless)}")
    compared = shared - valueless
    differing = {key: (ours[key], theirs[key]) for key in compared if ours[key] != theirs[key]}
    verdicts.equal("values that differ", differing, {})
    for gpu in site.ask("gpus"):
        for view in gpu["opencl"]:
            device = f"[NV/{view['index']}]"
            for field, name in FACTS.items():
                verdicts.equal(f"{gpu['pci']} {field}", str(gpu[field]), theirs.get((device, name)))
            halves = [f"CL_DEVICE_COMPUTE_CAPABILITY_{half}_NV" for half in ("MAJOR", "MINOR")]
            capability = ".".join(theirs.get((device, name), "?") for name in halves)
            verdicts.equal(
                f"{gpu['pci']} compute_capability", gpu["compute_capability"], capability
            )
