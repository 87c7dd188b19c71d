//! Works out a GPU's utilization from the engine times of its clients.

use std::{collections::BTreeMap, time::Instant};

use gpuinv_model::PciAddress;

use super::fdinfo::{Client, Engine};

#[derive(Default)]
pub(super) struct EngineUsage {
    /// By GPU, client id and kind of engine.
    last: BTreeMap<(PciAddress, u64, String), Engine>,
    read_at: Option<Instant>,
}

impl EngineUsage {
    /// The use of each GPU's busiest kind of engine since the last call, in percent. A GPU is left
    /// out unless one of its clients was there both times.
    pub(super) fn measure(
        &mut self,
        clients: &[Client],
        now: Instant,
    ) -> BTreeMap<PciAddress, i64> {
        let elapsed_ns = self.read_at.replace(now).map_or(0, |then| (now - then).as_nanos() as u64);
        let before = std::mem::take(&mut self.last);
        let mut shares = BTreeMap::new();
        for client in clients {
            for (name, &engine) in &client.engines {
                let key = (client.gpu, client.id, name.clone());
                let old = before.get(&key);
                // A counter may dip, and then catches up.
                let busy = engine.busy.max(old.map_or(0, |old| old.busy));
                self.last.insert(key, Engine { busy, ..engine });
                let Some(old) = old else { continue };
                let elapsed = engine
                    .clock
                    .zip(old.clock)
                    .map_or(elapsed_ns, |(new, old)| new.saturating_sub(old));
                let share =
                    (busy - old.busy) as f64 / elapsed.max(1) as f64 / engine.capacity as f64;
                *shares.entry((client.gpu, name)).or_insert(0.0) += share;
            }
        }
        let mut busiest = BTreeMap::new();
        for ((gpu, _), share) in shares {
            let percent = busiest.entry(gpu).or_insert(0);
            *percent = ((share * 100.0_f64).round() as i64).clamp(*percent, 100);
        }
        busiest
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The utilization after each second, from the keys of two clients that do the same.
    fn measure(seconds: &[String]) -> Vec<Option<i64>> {
        let (mut usage, start) = (EngineUsage::default(), Instant::now());
        let at = |(second, keys)| {
            let client = |id| {
                Client::parse(&format!("drm-pdev: 0000:03:00.0\ndrm-client-id: {id}\n{keys}"), 1)
                    .unwrap()
            };
            usage
                .measure(&[client(1), client(2)], start + Duration::from_secs(second))
                .into_values()
                .next()
        };
        (0..).zip(seconds).map(at).collect()
    }

    #[test]
    fn clients_add_up_and_a_dip_is_not_counted_twice() {
        let keys = |ms| format!("drm-engine-render: {ms}000000 ns\ndrm-engine-copy: 0 ns");
        assert_eq!(
            measure(&[100, 300, 200, 400, 9000].map(keys)),
            [None, Some(40), Some(0), Some(20), Some(100)]
        );
    }

    #[test]
    fn cycles_are_measured_against_the_gpus_clock_and_its_number_of_engines() {
        let keys = |(busy, total)| {
            format!(
                "drm-cycles-ccs: {busy}\ndrm-total-cycles-ccs: {total}\ndrm-engine-capacity-ccs: 4"
            )
        };
        assert_eq!(measure(&[(0, 1000), (500, 2000)].map(keys)), [None, Some(25)]);
    }
}
