//! What can go wrong with a simulated machine.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// The card vanishes from the bus. Planted before the first tick, it was never there.
    Gone,
    /// The card is on the bus, but NVML cannot open it.
    Unanswering,
    /// The OpenCL driver crashes.
    FailingSource,
    /// The node stops ticking.
    Silent,
    /// The node gets no more jobs.
    Drained,
    SkewedClock,
    OldDriver,
    OldVbios,
    /// The card's PCIe link has half its lanes.
    NarrowLink,
    /// The card's PCIe link stays at the first generation under load.
    SlowLink,
    NvLinkDown,
    UncorrectedErrors,
    RemapPending,
    RemapFailed,
    Overheating,
    PowerBrake,
    /// The driver logs this Xid.
    Xid(u32),
    /// A job holds the card's memory and does nothing.
    IdleJob,
    /// The machine reboots. Its other troubles stay.
    Reboot,
    /// The card fails to join its NVLink fabric.
    FabricDown,
    FabricDegraded,
    Unlicensed,
    /// The driver gives errors for all that it is asked about the card.
    FailingSensors,
    /// Nobody may compute on the card.
    Prohibited,
    PcieReplays,
    FatalPcieError,
    LinkErrors,
    CorrectedErrors,
    /// Every error counter is high, and stays as it is.
    OldErrors,
    NoSpareRows,
    WornSram,
    LowPowerLimit,
    EccOff,
    /// The card is hot under load, but not so hot that it slows.
    PoorCooling,
    LockedClocks,
    /// amdgpu logs that it could not reset the card.
    ResetFailed,
    /// The card computes wrongly. Only its tests show this, and the next.
    WrongResults,
    SlowMemory,
    /// This and the following befall the network port beside the card.
    PortDown,
    PortSlow,
    PortFlaps,
    PortErrors,
}
