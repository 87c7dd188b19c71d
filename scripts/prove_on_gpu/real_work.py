"""What the GPU really does, and what a faulty program does to it."""

import statistics
import sys
import urllib.request
from pathlib import Path

import load
from site_under_test import Site, wait_until
from under_load import first_gpu, is_idle
from verdicts import Verdicts

LOAD_SECONDS = 5
# What the eight panels of NVIDIA's Grafana board ask for.
PANEL_METRICS = [
    "DCGM_FI_DEV_GPU_TEMP",
    "DCGM_FI_DEV_POWER_USAGE",
    "DCGM_FI_DEV_SM_CLOCK",
    "DCGM_FI_DEV_GPU_UTIL",
    "DCGM_FI_DEV_FB_USED",
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE",
]


def prove(site: Site, verdicts: Verdicts) -> None:
    verdicts.heading("sm_active, in the stored samples in which util is 90% or more")
    spinning, multiplying = (sm_active_under(site, kind) for kind in ("one_thread", "matrices"))
    verdicts.expect(spinning < 5, f"one thread that spins: {spinning}%")
    verdicts.expect(multiplying > 90, f"a matrix product: {multiplying}%")
    page = metrics(site)
    for name in PANEL_METRICS:
        verdicts.expect(f"\n{name}{{" in page, f"/metrics has {name}")
    survive_faulty_program(site, verdicts)


def sm_active_under(site: Site, kind: str) -> float:
    wait_until("an idle GPU", lambda: is_idle(first_gpu(site)))
    gpu = first_gpu(site)
    site.output(sys.executable, load.__file__, gpu["uuid"], str(LOAD_SECONDS), kind)
    samples = site.ask("samples", gpu["uuid"], "--since", gpu["last_seen"])
    working = [sample["sm_active"] for sample in samples if (sample["util"] or 0) >= 90]
    if not working or None in working:
        raise RuntimeError(f"sm_active was not sampled under the load {kind}: {working}")
    return float(statistics.median(working))


def metrics(site: Site) -> str:
    token = Path(site.environment["GPUINV_TOKEN_FILE"]).read_text().strip()
    url = f"http://{site.environment['GPUINV_SERVER']}/metrics"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return str(answer.read().decode())


def survive_faulty_program(site: Site, verdicts: Verdicts) -> None:
    verdicts.heading("A program that writes to a bad address")
    done = site.run(sys.executable, load.__file__, first_gpu(site)["uuid"], "1", "bad_address")
    verdicts.expect(done.returncode != 0, done.stderr.strip())
    wait_until("its Xid", lambda: site.ask("events", "--kind", "fault"))
    summaries = [event["summary"] for event in site.ask("events", "--kind", "fault")]
    verdicts.expect(any("Xid 31" in summary for summary in summaries), f"events: {summaries}")
    wait_until("an idle GPU", lambda: is_idle(first_gpu(site)))
    verdicts.equal("available", first_gpu(site)["available"], True)
    verdicts.equal("findings", site.ask("health"), [])
