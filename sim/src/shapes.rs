//! The kinds of server that a simulated fleet is made of.

const MIB: u64 = 1 << 20;

pub(crate) struct Shape {
    /// The shape's name, which is part of each node's name.
    pub name: &'static str,
    pub product: &'static str,
    pub gpus: usize,
    pub wiring: Wiring,
    pub model: Model,
}

impl Shape {
    /// Whether each GPU shares a PCIe switch with a network card.
    pub(crate) fn has_network_cards(&self) -> bool {
        matches!(self.wiring, Wiring::NvSwitch(_) | Wiring::Xgmi)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wiring {
    /// Each GPU has this many links to four NVSwitches.
    NvSwitch(usize),
    /// Neighbours are bridged by this many NVLinks.
    Pairs(usize),
    /// Each GPU is split by MIG, and has no links.
    Mig,
    /// Each GPU reaches each other over XGMI.
    Xgmi,
    /// PCIe alone, at half the card's lanes.
    Desktop,
}

pub(crate) struct Model {
    pub name: &'static str,
    pub pci_id: (u16, u16),
    pub memory_bytes: u64,
    /// NVML's number for the architecture, the compute capability, and the CUDA cores.
    pub nvidia: Option<(u32, (u32, u32), u32)>,
    pub vbios: &'static str,
    pub driver: &'static str,
    pub power_limit_w: i64,
    pub pcie_gen: i64,
    /// The clocks of the compute units and of the memory.
    pub clocks_mhz: (i64, i64),
}

pub(crate) const HGX: Shape = Shape {
    name: "hgx",
    product: "Simulated HGX H100 server",
    gpus: 8,
    wiring: Wiring::NvSwitch(18),
    model: Model {
        name: "NVIDIA H100 80GB HBM3",
        pci_id: (0x10de, 0x2330),
        memory_bytes: 81_559 * MIB,
        nvidia: Some((9, (9, 0), 16_896)),
        vbios: "96.00.99.00.01",
        driver: "570.124.06",
        power_limit_w: 700,
        pcie_gen: 5,
        clocks_mhz: (1980, 2619),
    },
};

const A100: Model = Model {
    name: "NVIDIA A100 80GB PCIe",
    pci_id: (0x10de, 0x20b5),
    memory_bytes: 81_920 * MIB,
    nvidia: Some((7, (8, 0), 6912)),
    vbios: "92.00.A0.00.05",
    driver: "550.127.05",
    power_limit_w: 300,
    pcie_gen: 4,
    clocks_mhz: (1410, 1512),
};

pub(crate) const PAIRS: Shape = Shape {
    name: "a100",
    product: "Simulated PCIe server",
    gpus: 4,
    wiring: Wiring::Pairs(12),
    model: A100,
};

pub(crate) const MIG: Shape = Shape {
    name: "mig",
    product: "Simulated inference server",
    gpus: 2,
    wiring: Wiring::Mig,
    model: A100,
};

pub(crate) const INSTINCT: Shape = Shape {
    name: "amd",
    product: "Simulated MI300X server",
    gpus: 8,
    wiring: Wiring::Xgmi,
    model: Model {
        name: "AMD Instinct MI300X",
        pci_id: (0x1002, 0x74a1),
        memory_bytes: 196_592 * MIB,
        nvidia: None,
        vbios: "113-M3000100-102",
        driver: "6.10.5",
        power_limit_w: 750,
        pcie_gen: 5,
        clocks_mhz: (2100, 1300),
    },
};

pub(crate) const DESKTOP: Shape = Shape {
    name: "lab",
    product: "Simulated workstation",
    gpus: 2,
    wiring: Wiring::Desktop,
    model: Model {
        name: "NVIDIA GeForce RTX 4090",
        pci_id: (0x10de, 0x2684),
        memory_bytes: 24_564 * MIB,
        nvidia: Some((8, (8, 9), 16_384)),
        vbios: "95.02.3C.00.02",
        driver: "570.124.06",
        power_limit_w: 450,
        pcie_gen: 4,
        clocks_mhz: (2520, 10_501),
    },
};

/// A mixed fleet repeats this sequence of shapes.
pub(crate) const MIX: [&Shape; 12] =
    [&HGX, &PAIRS, &HGX, &INSTINCT, &HGX, &MIG, &HGX, &DESKTOP, &HGX, &PAIRS, &HGX, &HGX];
