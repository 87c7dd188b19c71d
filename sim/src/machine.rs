//! One simulated machine: its cards, and what is wrong with them.

use gpuinv_model::PciAddress;

use crate::{Trouble, card::Card, job::Job, sensors::Sensors, shapes::Shape};

pub(crate) struct Machine {
    pub name: String,
    pub shape: &'static Shape,
    pub driver: &'static str,
    pub boots: u32,
    pub seats: Vec<Seat>,
    /// Troubles of the whole machine.
    pub troubles: Vec<Trouble>,
}

/// A slot for a GPU.
pub(crate) struct Seat {
    pub address: PciAddress,
    pub card: Option<Card>,
    pub job: Option<Job>,
    pub sensors: Sensors,
}

impl Seat {
    pub(crate) fn has(&self, trouble: Trouble) -> bool {
        self.card.as_ref().is_some_and(|card| card.has(trouble))
    }

    pub(crate) fn network_card(&self) -> PciAddress {
        PciAddress { bus: self.address.bus + 1, ..self.address }
    }
}

impl Machine {
    pub(crate) fn new(name: String, shape: &'static Shape) -> Self {
        let seat = |number: usize| Seat {
            address: PciAddress {
                domain: 0,
                bus: 0x13 + 0x1c * number as u8,
                device: 0,
                function: 0,
            },
            card: Some(Card::new(&format!("{name}/{number}"))),
            job: None,
            sensors: Sensors::default(),
        };
        let seats = (0..shape.gpus).map(seat).collect();
        Self { name, shape, driver: shape.model.driver, boots: 1, seats, troubles: Vec::new() }
    }

    /// Each card, with the number of its seat.
    pub(crate) fn cards(&self) -> impl Iterator<Item = (usize, &Seat, &Card)> {
        self.seats
            .iter()
            .enumerate()
            .filter_map(|(number, seat)| Some((number, seat, seat.card.as_ref()?)))
    }

    /// The seat of the GPU, or of the network card, with this PCI address.
    pub(crate) fn seat_at(&self, pci: &str) -> Option<&Seat> {
        let address = pci.parse().ok()?;
        self.seats.iter().find(|seat| [seat.address, seat.network_card()].contains(&address))
    }

    pub(crate) fn inject(&mut self, trouble: Trouble, seat: usize) {
        let card = self.seats.get_mut(seat).map(|seat| &mut seat.card);
        match (trouble, card) {
            // `Simulation::plant` passes these to the agent directly.
            (Trouble::SkewedClock | Trouble::Xid(_) | Trouble::ResetFailed, _) => {}
            (Trouble::Reboot, _) => self.reboot(),
            (Trouble::FailingSource | Trouble::Silent | Trouble::Drained, _) => {
                self.troubles.push(trouble)
            }
            (Trouble::OldDriver, _) => self.driver = "535.161.08",
            (Trouble::Gone, Some(card)) => *card = None,
            (_, Some(Some(card))) => card.troubles.push(trouble),
            (_, None | Some(None)) => {}
        }
    }

    pub(crate) fn reboot(&mut self) {
        self.boots += 1;
        for seat in &mut self.seats {
            seat.job = None;
            seat.sensors = Sensors::default();
        }
    }
}
