//! Parses a DRM client's fdinfo, which Linux describes in `drm-usage-stats.rst`.

use std::collections::BTreeMap;

use gpuinv_model::PciAddress;

use crate::sources::small_files::entry;

/// More kinds of engine, and longer names for them, than any GPU has.
const MAX_ENGINES: usize = 16;
const MAX_ENGINE_NAME_BYTES: usize = 32;
const COMPUTE_ENGINES: [&str; 2] = ["compute", "ccs"];
/// The keys for a memory region's size, the preferred one first.
const MEMORY_KEYS: [&str; 3] = ["drm-memory-", "drm-total-", "drm-resident-"];

/// One opening of a GPU. Several files and processes can share it.
#[derive(Debug)]
pub(super) struct Client {
    pub gpu: PciAddress,
    pub id: u64,
    pub pid: u32,
    pub memory_bytes: Option<u64>,
    pub engines: BTreeMap<String, Engine>,
}

/// A client's use of the engines of one kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Engine {
    /// In cycles if there is a `clock`, and else in nanoseconds.
    pub busy: u64,
    /// The cycles that have passed.
    pub clock: Option<u64>,
    /// How many such engines there are.
    pub capacity: u64,
}

impl Client {
    /// `None` if the text is not a DRM client's.
    pub(super) fn parse(text: &str, pid: u32) -> Option<Self> {
        Some(Self {
            gpu: entry(text, "drm-pdev", ':')?.parse().ok()?,
            id: entry(text, "drm-client-id", ':')?.parse().ok()?,
            pid,
            // An integrated GPU has only the host's memory.
            memory_bytes: memory(text, &["vram", "local"])
                .or_else(|| memory(text, &["system", "gtt"])),
            engines: engines(text),
        })
    }

    pub(super) fn has_run(&self) -> bool {
        self.engines.values().any(|engine| engine.busy > 0)
    }

    pub(super) fn has_computed(&self) -> bool {
        COMPUTE_ENGINES
            .iter()
            .filter_map(|&name| self.engines.get(name))
            .any(|engine| engine.busy > 0)
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.memory_bytes > Some(0) || self.has_run()
    }
}

/// The keys that start with `prefix`, without it, and their numbers.
fn numbers<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = (&'a str, u64)> {
    text.lines().filter_map(move |line| {
        let (name, value) = line.strip_prefix(prefix)?.split_once(':')?;
        let mut words = value.split_whitespace();
        let number: u64 = words.next()?.parse().ok()?;
        let unit = match words.next() {
            None | Some("ns") => 1,
            Some("KiB") => 1 << 10,
            Some("MiB") => 1 << 20,
            Some("GiB") => 1 << 30,
            Some(_) => return None,
        };
        Some((name, number.checked_mul(unit)?))
    })
}

/// The sum over the regions of these kinds, such as `vram0` and `vram1`.
fn memory(text: &str, kinds: &[&str]) -> Option<u64> {
    let is_wanted =
        |region: &str| kinds.contains(&region.trim_end_matches(|c: char| c.is_ascii_digit()));
    MEMORY_KEYS.iter().find_map(|key| {
        let regions = numbers(text, key).filter(|(region, _)| is_wanted(region));
        regions.map(|(_, bytes)| bytes).reduce(u64::saturating_add)
    })
}

fn engines(text: &str) -> BTreeMap<String, Engine> {
    let number = |prefix, name| {
        numbers(text, prefix).find(|&(key, _)| key == name).map(|(_, number)| number)
    };
    let timed = numbers(text, "drm-engine-").filter(|(name, _)| !name.starts_with("capacity-"));
    let timed = timed.take(MAX_ENGINES).map(|(name, busy)| (name, busy, None));
    let counted = numbers(text, "drm-cycles-")
        .take(MAX_ENGINES)
        .filter_map(|(name, busy)| Some((name, busy, Some(number("drm-total-cycles-", name)?))));
    let engine = |(name, busy, clock)| {
        let capacity = number("drm-engine-capacity-", name).unwrap_or(1).max(1);
        (name.to_owned(), Engine { busy, clock, capacity })
    };
    let all = timed.chain(counted).filter(|(name, ..)| name.len() <= MAX_ENGINE_NAME_BYTES);
    all.take(MAX_ENGINES).map(engine).collect()
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    fn parse(keys: &str) -> Client {
        Client::parse(&format!("pos:\t0\ndrm-pdev:\t0000:03:00.0\ndrm-client-id:\t5\n{keys}"), 1)
            .unwrap()
    }

    #[test]
    fn each_drivers_memory_is_counted_once() {
        for (keys, bytes) in [
            (
                "drm-total-vram:\t9 MiB\ndrm-memory-vram:\t8 KiB\ndrm-memory-gtt:\t2 MiB",
                Some(8 << 10),
            ),
            (
                "drm-total-system0:\t1 MiB\ndrm-total-local0:\t3 MiB\ndrm-resident-local0:\t3 MiB",
                Some(3 << 20),
            ),
            (
                "drm-total-vram0:\t1 MiB\ndrm-total-vram1:\t2 MiB\ndrm-total-cycles-ccs:\t77",
                Some(3 << 20),
            ),
            ("drm-total-system0:\t4096\ndrm-total-stolen-system0:\t1 MiB", Some(4096)),
            ("drm-engine-render:\t10 ns", None),
        ] {
            assert_eq!(parse(keys).memory_bytes, bytes, "{keys}");
        }
    }

    #[test]
    fn a_capacity_or_a_clock_is_no_use_of_an_engine() {
        let idle =
            parse("drm-engine-capacity-ccs:\t4\ndrm-cycles-ccs:\t0\ndrm-total-cycles-ccs:\t90");
        assert!(!idle.is_in_use());
        assert_eq!(idle.engines["ccs"], Engine { busy: 0, clock: Some(90), capacity: 4 });
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn any_keys_give_a_bounded_client(
            lines in vec("drm-(engine|engine-capacity|cycles|total-cycles|total|memory)-(vram[0-9]|[a-c]{1,2}|.{0,40}):\t[0-9]{0,21}( ns| MiB| .)?", 0..60),
        ) {
            let client = parse(&lines.join("\n"));
            prop_assert!(client.engines.len() <= MAX_ENGINES);
            for (name, engine) in client.engines {
                prop_assert!(name.len() <= MAX_ENGINE_NAME_BYTES && engine.capacity > 0);
            }
        }
    }
}
