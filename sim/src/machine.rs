//! One simulated machine: its cards, and what is wrong with them.

use gpuinv_model::PciAddress;
use xxhash_rust::xxh3::xxh3_128;

use crate::{Trouble, sensors::Sensors, shapes::Shape, workload::Job};

pub(crate) struct Machine {
    pub name: String,
    pub shape: &'static Shape,
    pub driver: &'static str,
    pub boots: u32,
    pub seats: Vec<Seat>,
    /// Troubles of the whole machine.
    pub troubles: Vec<Trouble>,
}

/// A place for a GPU.
pub(crate) struct Seat {
    pub address: PciAddress,
    pub card: Option<Card>,
    pub job: Option<Job>,
    pub sensors: Sensors,
}

#[derive(Clone)]
pub(crate) struct Card {
    /// All of its names are made from this.
    pub identity: u128,
    pub troubles: Vec<Trouble>,
}

impl Card {
    /// The same seed gives the same card, so a fleet that is started again is recognised.
    pub(crate) fn new(seed: &str) -> Self {
        Self { identity: xxh3_128(seed.as_bytes()), troubles: Vec::new() }
    }

    pub(crate) fn has(&self, trouble: Trouble) -> bool {
        self.troubles.contains(&trouble)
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

    pub(crate) fn reboot(&mut self) {
        self.boots += 1;
        for seat in &mut self.seats {
            (seat.job, seat.sensors) = (None, Sensors::default());
        }
    }
}
