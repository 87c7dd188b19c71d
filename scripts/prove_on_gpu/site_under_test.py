"""A server and an agent on this machine, with a throwaway store."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

Row = dict[str, Any]

PATIENCE_S = 60


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        if time.monotonic() > deadline:
            raise RuntimeError(f"waited in vain for {what}")
        time.sleep(0.1)


class Site:
    def __init__(self, programs: Path, folder: Path) -> None:
        self.folder = folder
        self._running = ExitStack()
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{free.getsockname()[1]}"
        # Containers often have NVIDIA's OpenCL library without the file that registers it.
        (folder / "vendors").mkdir()
        (folder / "vendors/nvidia.icd").write_text("libnvidia-opencl.so.1\n")
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("GPUINV_", "OCL_ICD_", "CUDA_VISIBLE_DEVICES"))
        }
        self.environment = inherited | {
            "PATH": f"{programs.resolve()}:{os.environ['PATH']}",
            "OCL_ICD_VENDORS": f"{folder}/vendors/",
            "GPUINV_LISTEN": address,
            "GPUINV_SERVER": address,
            "GPUINV_DATA_DIR": str(folder / "store"),
            "GPUINV_STATE_DIR": str(folder / "agent"),
            "GPUINV_TOKEN_FILE": str(folder / "store/admin.token"),
            "GPUINV_LOG": "error",
        }

    def __enter__(self) -> "Site":
        with ExitStack() as self._running:
            self._start("gpuinv-server")
            wait_until("the server", lambda: self.run("gpuinv-server", "ready").returncode == 0)
            flags = ["--name=proof", "--interval=250ms", "--allow-diag"]
            self.agent = self._start("gpuinv-agent", "run", *flags)
            wait_until("the agent", lambda: self.run("gpuinv", "show", "proof").returncode == 0)
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()

    def _start(self, *command: str) -> "subprocess.Popen[bytes]":
        process = self._running.enter_context(subprocess.Popen(command, env=self.environment))
        self._running.callback(process.terminate)
        return process

    def run(self, *command: str) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, check=False
        )

    def output(self, *command: str) -> str:
        done = self.run(*command)
        if done.returncode != 0:
            raise RuntimeError(f"{' '.join(command)} failed: {done.stderr or done.stdout}")
        return done.stdout

    def ask(self, *arguments: str) -> list[Row]:
        rows: list[Row] = json.loads(self.output("gpuinv", *arguments, "-o", "json"))
        return rows
