//! What can go wrong with a simulated machine.

use crate::machine::Machine;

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
}

impl Trouble {
    pub(crate) fn befall(self, machine: &mut Machine, seat: usize) {
        match self {
            Self::SkewedClock | Self::Xid(_) => {}
            Self::FailingSource | Self::Silent => machine.troubles.push(self),
            Self::OldDriver => machine.driver = "535.161.08",
            _ => {
                let Some(seat) = machine.seats.get_mut(seat) else { return };
                seat.card.take_if(|_| self == Self::Gone);
                seat.card.iter_mut().for_each(|card| card.troubles.push(self));
            }
        }
    }
}
