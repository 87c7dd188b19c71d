"""A first-come, first-served GPU scheduler on top of gpuinv. docs/scheduler.md says how to run it.

Each argument is a job, as GPUS:COMMAND. A job whose GPU fails is stopped and queued again. The
commands run on this machine, where a real scheduler would start them on the node that it was given.
"""

import argparse
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

import grpc
from gpuinv.v1 import scheduler_pb2 as api
from gpuinv.v1.resources_pb2 import Gpu
from gpuinv.v1.scheduler_pb2_grpc import SchedulerServiceStub
from gpuinv.v1.standing_pb2 import OBSTACLE_NOT_OK, OBSTACLE_UNHEALTHY

TTL_S = 30
CALL_TIMEOUT_S = 5
ROUND_S = 0.5
OWNER = "example-scheduler"
TOKEN = os.environ.get("GPUINV_TOKEN")
AUTHORIZATION = (("authorization", f"Bearer {TOKEN}"),) if TOKEN else ()
# After these the server may answer again, and may or may not have done what was asked.
OUTAGES = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.UNKNOWN,
    grpc.StatusCode.INTERNAL,
}


def say(text: str) -> None:
    print(f"{text}\n", end="", flush=True)


def connect() -> SchedulerServiceStub:
    address = os.environ.get("GPUINV_SERVER", "localhost").split("://")[-1].rstrip("/")
    if not address.rpartition(":")[2].isdigit() or ":" not in address:
        address += ":7470"
    # gRPC's own backoff grows to two minutes, which would outlast a lease.
    options: list[tuple[str, int | str]] = [("grpc.max_reconnect_backoff_ms", 2000)]
    options.append(("grpc.keepalive_time_ms", 30_000))
    if ca_file := os.environ.get("GPUINV_CA"):
        trust = grpc.ssl_channel_credentials(Path(ca_file).read_bytes())
        options.append(("grpc.ssl_target_name_override", "gpuinv"))
        return SchedulerServiceStub(grpc.secure_channel(address, trust, options))
    if TOKEN and not address.startswith(("localhost:", "127.0.0.1:", "[::1]:")):
        sys.exit("the token would travel unencrypted; save `gpuinv ca` and name it in GPUINV_CA")
    return SchedulerServiceStub(grpc.insecure_channel(address, options))


def place_of(gpu: Gpu) -> tuple[str, str]:
    return gpu.node, gpu.facts.slot


class Mirror:
    """A copy of the server's list of GPUs, which a thread keeps current."""

    def __init__(self, server: SchedulerServiceStub) -> None:
        self.server = server
        self.lock = threading.Lock()
        self.gpus: dict[tuple[str, str], Gpu] = {}
        self.revision = 0
        self.epoch = 0
        threading.Thread(target=self.follow, daemon=True).start()

    def follow(self) -> None:
        listed = False
        while True:
            try:
                if not listed:
                    self.read_list()
                    listed = True
                self.watch()
            except grpc.RpcError as error:
                say(f"watch broke off at revision {self.revision}: {error.code().name}")
                listed &= error.code() != grpc.StatusCode.OUT_OF_RANGE
                time.sleep(1)

    def read_list(self) -> None:
        parts = list(self.server.List(api.ListRequest(), metadata=AUTHORIZATION))
        with self.lock:
            self.gpus = {place_of(gpu): gpu for part in parts for gpu in part.gpus}
            self.revision, self.epoch = parts[0].revision, parts[0].epoch
        say(f"listed {len(self.gpus)} GPUs at revision {self.revision}")

    def watch(self) -> None:
        request = api.WatchRequest(after_revision=self.revision, epoch=self.epoch)
        change = api.WatchResponse()
        for part in self.server.Watch(request, metadata=AUTHORIZATION):
            change.MergeFrom(part)
            if part.revision == 0:
                continue
            with self.lock:
                self.gpus.update((place_of(gpu), gpu) for gpu in change.updated)
                for gpu in change.removed:
                    del self.gpus[place_of(gpu)]
                self.revision = part.revision
            change = api.WatchResponse()

    def has_failed(self, lease: api.Lease) -> bool:
        def is_broken(held: Gpu) -> bool:
            now = self.gpus.get(place_of(held))
            if now is None or now.card_id != held.card_id:
                return True
            return OBSTACLE_NOT_OK in now.obstacles or OBSTACLE_UNHEALTHY in now.obstacles

        with self.lock:
            held = (gpu for allotment in lease.allotments for gpu in allotment.gpus)
            return self.revision >= lease.revision and any(map(is_broken, held))


@dataclass
class Job:
    number: int
    gpus: int
    command: str
    # With it, asking again after a lost answer gives the same lease.
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass
class Run:
    job: Job
    lease: api.Lease
    process: subprocess.Popen[bytes]
    renewed: float = field(default_factory=time.monotonic)

    def kill(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Scheduler:
    def __init__(self, server: SchedulerServiceStub, jobs: list[Job]) -> None:
        self.server = server
        self.mirror = Mirror(server)
        self.queue = deque(jobs)
        self.runs: list[Run] = []
        self.unreleased: list[api.Lease] = []

    def run(self) -> None:
        while self.queue or self.runs or self.unreleased:
            try:
                for run in list(self.runs):
                    self.tend(run)
                while self.unreleased:
                    self.release(self.unreleased[-1])
                    self.unreleased.pop()
                while self.queue and self.start(self.queue[0]):
                    self.queue.popleft()
            except grpc.RpcError as error:
                if error.code() not in OUTAGES:
                    sys.exit(f"the server refuses: {error.details()}")
            time.sleep(ROUND_S)

    def start(self, job: Job) -> bool:
        request = api.AcquireLeaseRequest(
            demand=api.Demand(gpus_per_node=job.gpus),
            ttl_ms=TTL_S * 1000,
            owner=OWNER,
            idempotency_key=job.key,
            note=f"job {job.number}",
        )
        try:
            lease = self.server.AcquireLease(request, CALL_TIMEOUT_S, AUTHORIZATION).lease
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
                return False
            raise
        allotment = lease.allotments[0]
        environment = {**os.environ, **allotment.environment, "JOB_NODE": allotment.node}
        process = subprocess.Popen(job.command, shell=True, env=environment, start_new_session=True)
        self.runs.append(Run(job, lease, process))
        say(f"job {job.number} started on {allotment.node} with {','.join(allotment.uuids)}")
        return True

    def tend(self, run: Run) -> None:
        job = run.job
        if (status := run.process.poll()) is not None:
            say(f"job {job.number} ended with status {status}")
        elif self.mirror.has_failed(run.lease) or not self.renew(run):
            run.kill()
            self.queue.appendleft(Job(job.number, job.gpus, job.command))
            say(f"job {job.number} lost a GPU, and is queued again")
        else:
            return
        self.runs.remove(run)
        self.unreleased.append(run.lease)

    def renew(self, run: Run) -> bool:
        """False if the lease is gone."""
        if time.monotonic() - run.renewed > TTL_S / 3:
            request = api.RenewLeaseRequest(id=run.lease.id, owner=OWNER)
            try:
                self.server.RenewLease(request, CALL_TIMEOUT_S, AUTHORIZATION)
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.NOT_FOUND:
                    return False
                raise
            run.renewed = time.monotonic()
        return True

    def release(self, lease: api.Lease) -> None:
        request = api.ReleaseLeaseRequest(id=lease.id, owner=OWNER)
        try:
            self.server.ReleaseLease(request, CALL_TIMEOUT_S, AUTHORIZATION)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.NOT_FOUND:
                raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", metavar="GPUS:COMMAND")
    jobs = []
    for number, text in enumerate(parser.parse_args().jobs, start=1):
        gpus, _, command = text.partition(":")
        if not (gpus.isdecimal() and 1 <= int(gpus) <= 256 and command):
            parser.error(f"write '{text}' as GPUS:COMMAND, with 1 to 256 GPUs")
        jobs.append(Job(number, int(gpus), command))
    scheduler = Scheduler(connect(), jobs)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        scheduler.run()
    finally:
        # Their leases expire.
        for run in scheduler.runs:
            run.kill()


if __name__ == "__main__":
    main()
