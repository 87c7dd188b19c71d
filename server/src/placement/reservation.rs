//! The GPUs that earlier requests keep from later ones.

use foldhash::{HashMap, HashSet};

pub(crate) use crate::state::stored::Reservation;
use crate::state::{record::Hold, stored::MigDevice};

/// A card, and the UUID of a MIG device if it means only that part of the card.
type Key<'a> = (u64, Option<&'a str>);

/// The union of reservations, for looking up.
#[derive(Default)]
pub(crate) struct Reserved {
    cards: HashSet<u64>,
    mig_devices: HashMap<u64, HashSet<String>>,
}

impl Hold {
    pub(crate) fn key(&self) -> Key<'_> {
        (self.card, self.partition.as_deref())
    }
}

impl<'a> FromIterator<Key<'a>> for Reservation {
    fn from_iter<I: IntoIterator<Item = Key<'a>>>(keys: I) -> Self {
        let mut reservation = Self::default();
        for (card, uuid) in keys {
            match uuid {
                Some(uuid) => reservation.mig_devices.push(MigDevice { card, uuid: uuid.into() }),
                None => reservation.cards.push(card),
            }
        }
        reservation
    }
}

impl Reserved {
    pub(crate) fn add(&mut self, reservation: &Reservation) {
        self.cards.extend(&reservation.cards);
        for MigDevice { card, uuid } in &reservation.mig_devices {
            self.mig_devices.entry(*card).or_default().insert(uuid.clone());
        }
    }

    /// Whether all or part of a card or MIG device is reserved.
    pub(crate) fn covers(&self, (card, uuid): Key) -> bool {
        let overlaps = |devices: &HashSet<String>| uuid.is_none_or(|uuid| devices.contains(uuid));
        self.cards.contains(&card) || self.mig_devices.get(&card).is_some_and(overlaps)
    }
}
