"""A server with a throwaway store, and agents that read made-up cards from a sysfs of their own."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from netbox_api import Row

PATIENCE_S = 300


def wait_until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        if time.monotonic() > deadline:
            raise RuntimeError(f"waited in vain for {what}")
        time.sleep(0.2)


class Fleet:
    def __init__(self, programs: Path, folder: Path, seed: int) -> None:
        self._folder = folder
        self._seed = seed
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{free.getsockname()[1]}"
        inherited = {key: text for key, text in os.environ.items() if "GPUINV_" not in key}
        self._environment = inherited | {
            "PATH": f"{programs.resolve()}:{os.environ['PATH']}",
            "GPUINV_LISTEN": address,
            "GPUINV_SERVER": address,
            "GPUINV_DATA_DIR": str(folder / "store"),
            "GPUINV_TOKEN_FILE": str(folder / "store/admin.token"),
            "GPUINV_LOG": "error",
        }

    def start_server(self) -> None:
        self.start("server", "gpuinv-server")
        wait_until("the server", lambda: self._run("gpuinv-server", "ready").returncode == 0)

    def start(self, name: str, *command: str) -> None:
        self._running[name] = subprocess.Popen(command, env=self._environment)

    def stop(self, name: str) -> None:
        if process := self._running.pop(name, None):
            process.terminate()
            process.wait()

    def close(self) -> None:
        for name in reversed(list(self._running)):
            self.stop(name)

    def serial(self, card: int) -> str:
        return f"PROOF{self._seed}C{card}"

    def fit(self, node: str, cards: list[int]) -> None:
        """Starts the node's agent anew, with these cards in the slots from 0000:10:00.0 on."""
        self.stop(node)
        root = self._folder / node / "root"
        shutil.rmtree(root, ignore_errors=True)
        for slot, card in enumerate(cards):
            device = root / f"sys/bus/pci/devices/0000:1{slot}:00.0"
            device.mkdir(parents=True)
            (device / "driver").symlink_to("../../drivers/amdgpu")
            files = {"vendor": "0x1002", "device": "0x740f", "class": "0x038000"}
            files |= {"unique_id": f"{self._seed:012x}{card:04x}", "gpu_busy_percent": "0"}
            for name, text in (files | {"serial_number": self.serial(card)}).items():
                (device / name).write_text(f"{text}\n")
        flags = [f"--name={node}", f"--sysroot={root}", f"--state-dir={root.with_name('state')}"]
        self.start(node, "gpuinv-agent", "run", "--interval=2s", *flags)
        query = ["gpus", "-w", f"node = {node} and state = ok and not stale"]
        serials = [self.serial(card) for card in cards]
        wait_until(node, lambda: [gpu["serial"] for gpu in self.ask(*query)] == serials)

    def ask(self, *arguments: str) -> list[Row]:
        done = self._run("gpuinv", *arguments, "-o", "json")
        if done.returncode != 0:
            raise RuntimeError(f"gpuinv {' '.join(arguments)} failed: {done.stderr}")
        rows: list[Row] = json.loads(done.stdout)
        return rows

    def _run(self, *command: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(command, env=self._environment, capture_output=True, text=True)
