//! A machine with its workload. The same name always gives the same jobs and readings.

use fastrand::Rng;
use gpuinv_model::Readings;

use crate::{card::Card, machine::Machine, shapes::HGX, workload::Scheduler};

pub(crate) struct Life {
    pub machine: Machine,
    pub scheduler: Scheduler,
    rng: Rng,
}

impl Life {
    pub(crate) fn new(machine: Machine) -> Self {
        let rng = Rng::with_seed(Card::new(&machine.name).identity as u64);
        Self { machine, scheduler: Scheduler::new(), rng }
    }

    /// Identical machines with 8 GPUs each.
    pub(crate) fn uniform(prefix: &str, count: u32) -> impl Iterator<Item = Self> {
        (1..=count).map(move |number| Self::new(Machine::new(format!("{prefix}{number:05}"), &HGX)))
    }

    /// Advances to `time_ms`. Returns whether the jobs changed, and each card's readings in address
    /// order.
    pub(crate) fn tick(&mut self, time_ms: i64) -> (bool, Vec<Readings>) {
        let Self { machine, scheduler, rng } = self;
        let (changed, shape) = (scheduler.advance(machine, time_ms, rng), machine.shape);
        let readings = machine.seats.iter_mut().filter_map(|seat| {
            Some(seat.sensors.read(shape, seat.card.as_ref()?, seat.job, time_ms, rng))
        });
        (changed, readings.collect())
    }

    /// The counters of the network port beside each card, as of the last tick.
    pub(crate) fn ports(&self) -> impl Iterator<Item = Readings> {
        self.machine.cards().map(|(_, seat, card)| seat.sensors.read_port(card))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn about_a_quarter_of_all_values_change_at_each_tick() {
        let (mut values, mut changed) = (0, 0);
        for mut life in Life::uniform("sim", 100) {
            let mut last = life.tick(0).1;
            for tick in 1..120 {
                let gpus = life.tick(tick * 10_000).1;
                for (new, old) in gpus.iter().zip(&last) {
                    values += new.known().count();
                    changed +=
                        new.known().filter(|&(metric, value)| old[metric] != Some(value)).count();
                }
                last = gpus;
            }
        }
        assert!((23..28).contains(&(changed * 100 / values)), "{changed} of {values}");
    }
}
