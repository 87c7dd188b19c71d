"""Holds `gpuinv-agent diag` to its targets, which are set for an H100 or H200."""

import json
import statistics
import subprocess
import sys
import time

import load
import torch_speeds
from diag_run import DiagRun, ask_nvidia_smi, diag_arguments
from site_under_test import Site, wait_until
from verdicts import Verdicts

QUICK_RUNS = 20
BURN_SECONDS = 30
SHARE_OF_PYTORCH = {
    "memory_bandwidth": 0.98,
    "host_to_device": 0.95,
    "device_to_host": 0.95,
    "tensor": 0.88,
}
# Fused multiply-adds that one SM starts in each cycle, by compute capability.
FMA_LANES = {"8.0": {"fp32": 64, "fp64": 32}, "9.0": {"fp32": 128, "fp64": 64}}


def prove(site: Site, verdicts: Verdicts) -> None:
    repeat_quick(site, verdicts)
    compare_full(site, verdicts)
    burn(site, verdicts)
    give_way(site, verdicts)


def expect_share(verdicts: Verdicts, what: str, ours: float, whole: float, least: float) -> None:
    verdicts.expect(
        ours >= least * whole,
        f"{what}: {ours:.4g} of {whole:.4g}, {ours / whole:.1%} (at least {least:.0%})",
    )


def repeat_quick(site: Site, verdicts: Verdicts) -> None:
    verdicts.heading(f"gpuinv-agent diag, {QUICK_RUNS} times")
    query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0", "--loop-ms=100"]
    with subprocess.Popen(["nvidia-smi", *query], stdout=subprocess.PIPE, text=True) as meter:
        try:
            runs = [DiagRun.start(site)]
        finally:
            meter.terminate()
        peak = max(int(mib) for mib in meter.communicate()[0].split())
    verdicts.expect(peak <= 4096, f"memory in use: {peak} MiB at most")
    runs += [DiagRun.start(site) for _ in range(QUICK_RUNS - 1)]
    bad = [run.describe() for run in runs if run.status != 0]
    verdicts.expect(not bad, f"{len(runs) - len(bad)} passed {' | '.join(bad)}".strip())
    seconds = [run.seconds for run in runs]
    verdicts.expect(
        max(seconds) <= 10,
        f"time: {seconds[0]:.1f} s at first, median {statistics.median(seconds):.1f} s, "
        f"longest {max(seconds):.1f} s",
    )
    # No run may be so far below the card's best that it would count as slow.
    for test in [*SHARE_OF_PYTORCH, "fp32", "fp64"]:
        values = [run.value(test) for run in runs]
        least = 0.75 if "host" in test else 0.9
        expect_share(verdicts, f"{test}, worst of best", min(values), max(values) or 1, least)


def compare_full(site: Site, verdicts: Verdicts) -> None:
    verdicts.heading(f"gpuinv-agent diag --level full, on {ask_nvidia_smi(site, 'name')}")
    free_gib = float(ask_nvidia_smi(site, "memory.free")) / 1024
    full = DiagRun.start(site, "--level", "full")
    verdicts.expect(full.status == 0 and full.seconds <= 60, full.describe())
    expect_share(verdicts, "GiB covered, of those free", full.value("memory"), free_gib, 0.95)

    done = site.run(sys.executable, torch_speeds.__file__, ask_nvidia_smi(site, "uuid"))
    if done.returncode != 0:
        verdicts.expect(False, f"the speeds need PyTorch: {done.stderr.strip()[-200:]}")
        return
    theirs = json.loads(done.stdout)
    verdicts.equal("SMs covered", int(full.value("compute")), theirs["sm_count"])
    for test, least in SHARE_OF_PYTORCH.items():
        expect_share(verdicts, f"{test}, of PyTorch's", full.value(test), theirs[test], least)
    capability = ask_nvidia_smi(site, "compute_cap")
    if capability not in FMA_LANES:
        verdicts.expect(False, f"FMA_LANES lacks the compute capability {capability}")
        return
    mhz = float(ask_nvidia_smi(site, "clocks.max.sm"))
    for test, lanes in FMA_LANES[capability].items():
        peak = 2 * lanes * theirs["sm_count"] * mhz / 1e6
        expect_share(verdicts, f"{test}, of what {mhz:.0f} MHz allow", full.value(test), peak, 0.95)


def burn(site: Site, verdicts: Verdicts) -> None:
    verdicts.heading(f"gpuinv-agent diag --level burn --for {BURN_SECONDS}s")
    run = DiagRun.start(site, "--level", "burn", "--for", f"{BURN_SECONDS}s")
    verdicts.expect(run.status == 0, run.describe())
    limit = float(ask_nvidia_smi(site, "enforced.power.limit"))
    for test in ["compute", "memory"]:
        watts = run.results[test]["power_mean"] or 0
        expect_share(verdicts, f"mean watts during {test}, of the limit", watts, limit, 0.9)


def count_processes(site: Site) -> int:
    query = ["--query-compute-apps=pid", "--format=csv,noheader", "--id=0"]
    return len(site.output("nvidia-smi", *query).split())


def give_way(site: Site, verdicts: Verdicts) -> None:
    verdicts.heading("gpuinv-agent diag beside a job")
    burning = ["gpuinv-agent", *diag_arguments("--level", "burn", "--for", "20s")]
    job = [sys.executable, load.__file__, ask_nvidia_smi(site, "uuid"), "60"]
    total = float(ask_nvidia_smi(site, "memory.total"))
    with subprocess.Popen(burning, env=site.environment, stdout=subprocess.PIPE) as diag:
        # Letting go takes longest while the test holds all the memory.
        wait_until("full memory", lambda: float(ask_nvidia_smi(site, "memory.used")) > 0.94 * total)
        with subprocess.Popen(job, env=site.environment) as other:
            try:
                # The time counts from the last look at which the job was not yet on the GPU.
                unseen_at = looked_at = time.monotonic()
                while count_processes(site) < 2 and diag.poll() is None:
                    unseen_at, looked_at = looked_at, time.monotonic()
                output = diag.communicate()[0]
                seconds = time.monotonic() - unseen_at
                verdicts.expect(
                    diag.returncode == 3 and b"in use" in output and seconds <= 1,
                    f"ended at most {seconds:.2f} s after the job came, status {diag.returncode}",
                )
                refused = DiagRun.start(site)
                detail = refused.results["memory"]["detail"]
                verdicts.expect(refused.status == 3 and "in use" in detail, f"refused: {detail}")
                verdicts.expect(other.poll() is None, "the job goes on")
            finally:
                other.terminate()
    wait_until("the job to end", lambda: count_processes(site) == 0)
