"""Proves `gpuinv sync netbox` against a NetBox for tests. NETBOX_TOKEN is a superuser's token."""

import argparse
import os
import time
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from made_up_fleet import Fleet, wait_until
from netbox_api import Netbox, Row


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise SystemExit(f"FAIL  {what}: {found}, but should be {wanted}")
    print(f"ok    {what}", flush=True)


class Proof:
    def __init__(self, netbox: Netbox, fleet: Fleet, name: str) -> None:
        self.netbox = netbox
        self.fleet = fleet
        self.name = name
        named = {"name": name, "slug": name}
        self.maker = netbox.make("manufacturers", **named)
        self.site = netbox.make("sites", **named)
        self.device = {
            "site": self.site,
            "role": netbox.make("device-roles", **named),
            "device_type": netbox.make(
                "device-types", manufacturer=self.maker, model=name, slug=name
            ),
        }

    def sync(self, *flags: str) -> list[str]:
        rows = self.fleet.ask("sync", "netbox", "--url", self.netbox.url, *flags)
        # The devices of earlier runs are reported too, and left alone.
        own = [row for row in rows if row["action"] != "skip" or row["node"].startswith(self.name)]
        return sorted(row["action"] for row in own)

    def sync_twice(self, what: str, actions: list[str]) -> None:
        before = self.netbox.changes()
        expect(
            f"{what}: a dry run", (self.sync("--dry-run"), self.netbox.changes()), (actions, before)
        )
        expect(f"{what}: the sync", self.sync(), actions)
        before, skipped = self.netbox.changes(), [it for it in actions if it == "skip"]
        expect(f"{what}: a second sync", (self.sync(), self.netbox.changes()), (skipped, before))

    def module(self, card: int) -> Row:
        found = self.netbox.call("GET", f"dcim/modules/?serial={self.fleet.serial(card)}")
        (module,) = found["results"]
        return dict(module)

    def place(self, card: int) -> str:
        module = self.module(card)
        device = module["device"]["name"].removeprefix(f"{self.name}-")
        return f"{device}, {module['module_bay']['name']}, {module['status']['value']}"

    def follow_cards(self) -> None:
        netbox, fleet, a, b = self.netbox, self.fleet, f"{self.name}-a", f"{self.name}-b"
        netbox.make("devices", name=f"{a}.example", **self.device)
        device = netbox.make("devices", name=b, **self.device)
        netbox.make(
            "modules",
            device=device,
            module_bay=netbox.make("module-bays", device=device, name="PCIe 1"),
            module_type=netbox.make("module-types", manufacturer=self.maker, model="By hand"),
            serial=fleet.serial(9),
        )
        by_hand = self.module(9)
        fleet.fit(a, [1, 2, 3])
        fleet.fit(f"{b}.hpc", [4, 9])
        self.sync_twice("new cards", ["add"] * 4 + ["skip"])
        expect("a card's place", self.place(2), "a.example, GPU 0000:11:00.0, active")

        entered = {"asset_tag": self.name, "comments": "Bought twice"}
        second = self.module(2)["id"]
        netbox.call("PATCH", f"dcim/modules/{second}/", entered)
        fleet.fit(a, [4, 5])
        fleet.fit(f"{b}.hpc", [1, 9])
        actions = ["add", "move", "move", "remove", "skip", "update"]
        self.sync_twice("a swap, a replacement and a loss", actions)
        places = [
            "b, GPU 0000:10:00.0, active",
            f"a.example, Removed GPU {second}, decommissioning",
            "a.example, GPU 0000:12:00.0, offline",
            "a.example, GPU 0000:10:00.0, active",
            "a.example, GPU 0000:11:00.0, active",
        ]
        expect("each card's place", [self.place(card) for card in range(1, 6)], places)

        fleet.fit(f"{b}.hpc", [1, 9, 2])
        self.sync_twice("a return from repair", ["delete_bay", "move", "skip"])
        expect("its place", self.place(2), "b, GPU 0000:12:00.0, active")
        expect("what a person entered", {key: self.module(2)[key] for key in entered}, entered)
        expect("a person's module", self.module(9)["last_updated"], by_hand["last_updated"])
        expect("the bays", netbox.count(f"dcim/module-bays/?site_id={self.site}"), 6)

        fleet.stop(a)
        wait_until("a stale node", lambda: fleet.ask("nodes", "-w", "stale"))
        self.sync_twice("a stale node", ["skip"] * 2)

    def time_many(self, count: int) -> None:
        flags = [f"--nodes={count}", f"--prefix={self.name}-sim", "--interval=10m"]
        self.fleet.start("simulation", "gpuinv-sim", "fleet", *flags)
        chosen = ["-w", "simulated and not stale"]
        wait_until("the nodes", lambda: len(self.fleet.ask("nodes", *chosen)) == count)
        for node in self.fleet.ask("nodes", *chosen):
            self.netbox.make("devices", name=node["name"], **self.device)
        expect("simulated nodes are skipped", self.sync(*chosen), ["skip"] * count)
        for what, actions in [("first", ["add"] * 8 * count), ("second", [])]:
            start = time.monotonic()
            done = self.sync("--include-simulated", *chosen)
            seconds = time.monotonic() - start
            expect(f"the {what} sync of {8 * count} GPUs, in {seconds:.1f} s", done, actions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", required=True, help="NetBox's address")
    parser.add_argument("--programs", type=Path, default=Path("target/debug"))
    parser.add_argument("--nodes", type=int, help="also time the sync of so many simulated nodes")
    arguments = parser.parse_args()
    token = os.environ.get("NETBOX_TOKEN") or parser.error("set NETBOX_TOKEN")
    netbox, seed = Netbox(arguments.url, token), int(time.time())
    print("NetBox", netbox.call("GET", "status/")["netbox-version"])
    with (
        TemporaryDirectory() as folder,
        closing(Fleet(arguments.programs, Path(folder), seed)) as fleet,
    ):
        fleet.start_server()
        proof = Proof(netbox, fleet, f"proof{seed}")
        proof.follow_cards()
        if arguments.nodes:
            proof.time_many(arguments.nodes)


main()
