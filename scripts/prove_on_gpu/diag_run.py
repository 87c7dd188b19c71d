"""One run of `gpuinv-agent diag` on the first GPU."""

import json
import time
from dataclasses import dataclass

from site_under_test import Row, Site


def ask_nvidia_smi(site: Site, field: str) -> str:
    query = [f"--query-gpu={field}", "--format=csv,noheader,nounits", "--id=0"]
    return site.output("nvidia-smi", *query).strip()


def diag_arguments(*flags: str) -> list[str]:
    return ["diag", "--device", "0", "-o", "json", *flags]


@dataclass
class DiagRun:
    status: int
    seconds: float
    results: dict[str, Row]

    @staticmethod
    def start(site: Site, *flags: str, program: tuple[str, ...] = ("gpuinv-agent",)) -> "DiagRun":
        start = time.monotonic()
        done = site.run(*program, *diag_arguments(*flags))
        if not done.stdout:
            raise RuntimeError(f"diag printed nothing: {done.stderr}")
        results = {result["test"]: result for result in json.loads(done.stdout)}
        return DiagRun(done.returncode, time.monotonic() - start, results)

    def value(self, test: str) -> float:
        return float(self.results[test]["value"] or 0)

    def describe(self) -> str:
        problems = [
            f"; {test} {result['result']}: {result['detail']}"
            for test, result in self.results.items()
            if result["result"] != "passed" or result["slow"]
        ]
        return f"exit status {self.status} after {self.seconds:.1f} s{''.join(problems)}"
