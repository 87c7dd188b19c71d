"""What shows only in use: a kernel, a load, and letting go of the GPUs."""

import csv
import sys
from pathlib import Path

import load
from site_under_test import Row, Site, wait_until
from verdicts import Verdicts

LOAD_SECONDS = 8


def first_gpu(site: Site) -> Row:
    return site.ask("gpus", "proof/0")[0]


def is_idle(gpu: Row) -> bool:
    return gpu["util"] == 0 and not gpu["busy"]


def check_kernel(site: Site, verdicts: Verdicts) -> None:
    verdicts.heading("gpuinv-agent check")
    done = site.run("gpuinv-agent", "check")
    verdicts.expect(
        done.returncode == 0, (done.stdout + done.stderr).strip().replace("\n", "\n        ")
    )


def follow_load(site: Site, verdicts: Verdicts) -> None:
    verdicts.heading(f"A load of {LOAD_SECONDS} s, under gpuinv-agent trace")
    wait_until("an idle GPU", lambda: is_idle(first_gpu(site)))
    idle = first_gpu(site)
    log = site.folder / "trace.csv"
    trace = ["gpuinv-agent", "trace", "--device", idle["uuid"], "--csv", str(log), "--"]
    done = site.run(*trace, sys.executable, load.__file__, idle["uuid"], str(LOAD_SECONDS))
    verdicts.expect(done.returncode == 0, done.stderr.strip().replace("\n", "\n        "))
    wait_until("the load to end", lambda: is_idle(first_gpu(site)))

    samples = site.ask("samples", idle["uuid"], "--since", idle["last_seen"])
    least_rise = {"util": 90, "power": 20, "memory_used": load.HELD_BYTES, "process_count": 1}
    for metric, rise in least_rise.items():
        values = [sample[metric] for sample in samples if sample[metric] is not None]
        verdicts.expect(
            max(values) >= values[0] + rise and values[-1] < max(values),
            f"stored {metric}: {values[0]} before, {max(values)} at most, {values[-1]} after",
        )
    stored = max(sample["power"] or 0 for sample in samples)
    with log.open() as file:
        traced = max(float(row["power"]) for row in csv.DictReader(file) if row["power"])
    verdicts.expect(
        0.8 < traced / stored < 1.25, f"traced power: {traced} at most, beside {stored}"
    )
    verdicts.equal("exit status passed on", site.run(*trace, "sh", "-c", "exit 7").returncode, 7)


def open_gpu_files(pid: int) -> int:
    """In a process and all below it."""
    process = Path(f"/proc/{pid}")
    try:
        own = sum(str(fd.readlink()).startswith("/dev/nvidia") for fd in process.glob("fd/*"))
    except FileNotFoundError:
        return open_gpu_files(pid)
    return own + sum(open_gpu_files(child) for child in children(pid))


def children(pid: int) -> list[int]:
    found = []
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            if f"\nPPid:\t{pid}\n" in status.read_text():
                found.append(int(status.parent.name))
        except OSError:
            continue
    return found


def pause(site: Site, verdicts: Verdicts) -> None:
    verdicts.heading("gpuinv-agent pause")
    before = open_gpu_files(site.agent.pid)
    site.output("gpuinv-agent", "pause")
    during = open_gpu_files(site.agent.pid)
    verdicts.expect(before > 0 and during == 0, f"open GPU files: {before} before, {during} after")
    wait_until("the server to show the pause", lambda: site.ask("nodes")[0]["paused"])
    verdicts.equal("temp while paused", first_gpu(site)["temp"], None)
    site.output("gpuinv-agent", "resume")
    wait_until("samples after the pause", lambda: first_gpu(site)["temp"] is not None)
    verdicts.equal("state after resume", first_gpu(site)["state"], "ok")
