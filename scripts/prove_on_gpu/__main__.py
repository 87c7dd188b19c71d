"""Runs gpuinv on this machine's NVIDIA GPUs, and holds it against nvidia-smi and clinfo.

It changes no setting of any GPU. It needs PyTorch, and loads one GPU for about five minutes,
so use an idle machine.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import against_clinfo
import against_nvidia_smi
import diag_faults
import diag_fleet
import diag_targets
import real_work
import under_load
from site_under_test import Site
from verdicts import Verdicts


def main() -> int:
    parser = argparse.ArgumentParser(prog="prove_on_gpu", description=__doc__)
    parser.add_argument(
        "programs",
        nargs="?",
        type=Path,
        default=Path("target/release"),
        help="the folder with gpuinv, gpuinv-agent and gpuinv-server (default: %(default)s)",
    )
    parser.add_argument(
        "--planted", type=Path, help="a gpuinv-agent built with --features planted-faults"
    )
    arguments = parser.parse_args()
    programs = arguments.programs
    verdicts = Verdicts()
    try:
        with tempfile.TemporaryDirectory() as folder, Site(programs, Path(folder)) as site:
            against_nvidia_smi.compare(site, verdicts)
            against_clinfo.compare(site, verdicts)
            under_load.follow_load(site, verdicts)
            under_load.check_kernel(site, verdicts)
            under_load.pause(site, verdicts)
            real_work.prove(site, verdicts)
            diag_fleet.prove(site, verdicts)
            diag_targets.prove(site, verdicts)
            if arguments.planted:
                diag_faults.prove(site, verdicts, arguments.planted)
    except (OSError, RuntimeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return verdicts.conclude()


sys.exit(main())
