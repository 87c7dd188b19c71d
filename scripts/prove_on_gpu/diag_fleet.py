"""Shows that `gpuinv diag` brings a cordoned GPU back to work, and that the run is remembered."""

import json
import time

from site_under_test import Row, Site, wait_until
from verdicts import Verdicts

GPU = "proof/0"


def gpu(site: Site) -> Row:
    return site.ask("gpus", GPU)[0]


def run_diag(site: Site, verdicts: Verdicts, *flags: str) -> str:
    wait_until("the GPU to be idle", lambda: not gpu(site)["busy"])
    start = time.monotonic()
    done = site.run("gpuinv", "diag", GPU, *flags)
    seconds = time.monotonic() - start
    said = f"exit status {done.returncode} after {seconds:.1f} s {done.stderr.strip()}"
    verdicts.expect(done.returncode == 0, f"gpuinv diag {' '.join(flags)}: {said}")
    verdicts.equal("leases left", site.ask("lease", "list"), [])
    return done.stdout


def prove(site: Site, verdicts: Verdicts) -> None:
    verdicts.heading("gpuinv diag and cordon --until-verified")
    site.output("gpuinv", "cordon", GPU, "--reason", "proof", "--until-verified")

    quick = json.loads(run_diag(site, verdicts, "--level", "quick", "-o", "json") or "[]")
    verdicts.equal("results of the tests", [test["result"] for test in quick], ["passed"] * 8)
    verdicts.equal("cordoned after quick", gpu(site)["cordoned"], True)

    table = run_diag(site, verdicts, "--level", "full")
    print(table, end="", flush=True)
    rows = [line.split()[:3] for line in table.splitlines()[1:]]
    verdicts.equal("the table", rows, [["proof", gpu(site)["pci"], "passed"]])
    start = time.monotonic()
    wait_until("the GPU to be available", lambda: gpu(site)["available"])
    seconds = time.monotonic() - start
    verdicts.expect(seconds < 5, f"uncordoned, and not busy, after {seconds:.1f} s")
    verdicts.equal("diag", gpu(site)["diag"], "passed")

    card = json.loads(site.output("gpuinv", "show", GPU, "-o", "json"))["cards"][0]
    runs = card["diag_runs"][-2:]
    shown = [(run["level"], run["result"]) for run in runs]
    verdicts.equal("runs in show", shown, [("quick", "passed"), ("full", "passed")])
    verdicts.equal("last_diag", gpu(site)["last_diag"], runs[-1]["end"])
    verdicts.equal("speeds in show", len(card["speeds"]), 6)
