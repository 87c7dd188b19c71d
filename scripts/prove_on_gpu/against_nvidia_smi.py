"""Every field that both the server and `nvidia-smi -q -x` report."""

from collections.abc import Callable
from xml.etree import ElementTree

from site_under_test import Row, Site
from verdicts import Verdicts

MIB = 1 << 20


def number(text: str) -> float:
    return float(text.split()[0].strip("xP"))


def mebibytes(text: str) -> float:
    return number(text) * MIB


def flag(text: str) -> bool:
    return text in ("Enabled", "Yes")


def address(text: str) -> str:
    domain, rest = text.lower().split(":", 1)
    return f"{int(domain, 16):04x}:{rest}"


def pci_id(text: str) -> str:
    return f"{text[4:]}:{text[:4]}".lower()


LINK = "pci/pci_gpu_link_info"
POWER = "gpu_power_readings"

# Our field, where nvidia-smi has it, and how to read it there.
FACTS: list[tuple[str, str, Callable[[str], object]]] = [
    ("uuid", "uuid", str),
    ("pci", "pci/pci_bus_id", address),
    ("memory", "fb_memory_usage/total", mebibytes),
    ("driver", "driver_version", str),
    ("cuda", "cuda_version", str),
    ("model", "product_name", str),
    ("architecture", "product_architecture", str),
    ("serial", "serial", str),
    ("minor", "minor_number", number),
    ("vbios", "vbios_version", str),
    ("part_number", "board_part_number", str),
    ("pci_id", "pci/pci_device_id", pci_id),
    ("subsystem_id", "pci/pci_sub_system_id", pci_id),
    ("pcie_max_gen", f"{LINK}/pcie_gen/max_link_gen", number),
    ("pcie_max_width", f"{LINK}/link_widths/max_link_width", number),
    ("pcie_width", f"{LINK}/link_widths/current_link_width", number),
    ("mig", "mig_mode/current_mig", flag),
    ("ecc", "ecc_mode/current_ecc", flag),
    ("ecc_next", "ecc_mode/pending_ecc", flag),
    ("recovery_action", "gpu_recovery_action", lambda text: text.lower().replace(" ", "_")),
    ("remapped_correctable", "remapped_rows/remapped_row_corr", number),
    ("remapped_uncorrectable", "remapped_rows/remapped_row_unc", number),
    ("remap_pending", "remapped_rows/remapped_row_pending", flag),
    ("remap_failed", "remapped_rows/remapped_row_failure", flag),
    ("retirement_pending", "retired_pages/pending_retirement", flag),
    ("power_limit", f"{POWER}/current_power_limit", number),
    ("power_limit_default", f"{POWER}/default_power_limit", number),
    ("power_limit_min", f"{POWER}/min_power_limit", number),
    ("power_limit_max", f"{POWER}/max_power_limit", number),
]

# These move, so each has the difference that two readings a moment apart may show.
SAMPLES: list[tuple[str, str, Callable[[str], float], float]] = [
    ("util", "utilization/gpu_util", number, 10),
    ("memory_util", "utilization/memory_util", number, 10),
    ("memory_used", "fb_memory_usage/used", mebibytes, 16 * MIB),
    ("temp", "temperature/gpu_temp", number, 3),
    ("memory_temp", "temperature/memory_temp", number, 3),
    ("power", f"{POWER}/average_power_draw", number, 30),
    ("fan", "fan_speed", number, 5),
    ("pstate", "performance_state", number, 0),
    ("pcie_gen", f"{LINK}/pcie_gen/current_link_gen", number, 0),
    ("sm_clock", "clocks/sm_clock", number, 100),
    ("memory_clock", "clocks/mem_clock", number, 100),
]


def compare(site: Site, verdicts: Verdicts) -> None:
    report = ElementTree.fromstring(site.output("nvidia-smi", "-q", "-x"))
    ours = {gpu["pci"]: gpu for gpu in site.ask("gpus") if gpu["vendor"] == "nvidia"}
    theirs = {address(gpu.attrib["id"]): gpu for gpu in report.findall("gpu")}
    verdicts.heading("The server's GPUs and nvidia-smi's")
    verdicts.equal("addresses", sorted(ours), sorted(theirs))
    for pci in sorted(ours.keys() & theirs.keys()):
        verdicts.heading(f"{pci} against nvidia-smi")
        verdicts.equal("sources", ours[pci]["sources"], ["sysfs", "nvml", "opencl"])
        theirs[pci].extend(report.findall("driver_version") + report.findall("cuda_version"))
        compare_gpu(ours[pci], theirs[pci], verdicts)


def compare_gpu(ours: Row, theirs: ElementTree.Element, verdicts: Verdicts) -> None:
    def said(path: str) -> str | None:
        text = theirs.findtext(path, "N/A").strip()
        return None if text == "N/A" else text

    for field, path, read in FACTS:
        if (text := said(path)) is not None:
            # nvidia-smi rounds up to whole MiB.
            value = (
                ours[field] and -(-ours[field] // MIB) * MIB if field == "memory" else ours[field]
            )
            verdicts.equal(field, value, read(text))
    for field, path, measure, leeway in SAMPLES:
        if (text := said(path)) is not None:
            near = ours[field] is not None and abs(ours[field] - measure(text)) <= leeway
            verdicts.expect(near, f"{field}: {ours[field]}, beside {text}")
    for field, span in [("ecc_{}", "volatile"), ("ecc_{}_lifetime", "aggregate")]:
        for ours_kind, kind in [("corrected", "_correctable"), ("uncorrected", "_uncorrectable")]:
            counts = [
                each.text or ""
                for each in theirs.findall(f"ecc_errors/{span}/*")
                if kind in each.tag
            ]
            if known := [int(count) for count in counts if count.isdigit()]:
                verdicts.equal(field.format(ours_kind), ours[field.format(ours_kind)], sum(known))
