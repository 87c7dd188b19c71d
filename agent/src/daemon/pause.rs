//! Tracks the end of a pause on the boot clock, so that setting the wall clock does not move it.

use gpuinv_model::time::{DAY, now_ms};
use serde::{Deserialize, Serialize};

use crate::{clock, daemon::state::StateDir};

/// Holds the end of the pause by the wall clock, the only clock that survives a reboot.
const UNTIL_FILE: &str = "paused-until.json";
const PAUSE_FILE: &str = "pause.json";
const MAX_LENGTH_MS: i64 = DAY;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Pause {
    boot: u64,
    /// The end of the pause, by the boot clock of `boot`.
    end_ms: i64,
    length_ms: i64,
}

impl Pause {
    /// A pause that ends at `until_ms`, by the current wall clock.
    pub(super) fn until(until_ms: i64) -> Self {
        Self::lasting(until_ms.saturating_sub(now_ms()).min(MAX_LENGTH_MS))
    }

    fn lasting(length_ms: i64) -> Self {
        Self { boot: clock::boot(), end_ms: clock::since_boot_ms() + length_ms.max(0), length_ms }
    }

    pub(super) fn is_over(&self) -> bool {
        clock::since_boot_ms() >= self.end_ms
    }

    pub(super) fn end(&mut self) {
        self.end_ms = 0;
    }

    /// Loads the pause that an earlier run saved, unless it is over.
    pub(super) fn load(state: &StateDir) -> Option<Self> {
        let by_wall = Self::until(state.load::<Option<i64>>(UNTIL_FILE)?);
        let pause = match state.load::<Option<Self>>(PAUSE_FILE) {
            Some(saved) if saved.boot == by_wall.boot => saved,
            Some(saved) => Self::lasting(by_wall.length_ms.min(saved.length_ms)),
            None => by_wall,
        };
        Some(pause).filter(|pause| !pause.is_over())
    }

    pub(super) fn save(pause: Option<Self>, state: &StateDir) {
        let until_ms = pause.map(|pause| now_ms() + pause.end_ms - clock::since_boot_ms());
        state.save(PAUSE_FILE, &pause);
        state.save(UNTIL_FILE, &until_ms);
    }
}

#[cfg(test)]
mod tests {
    use gpuinv_model::time::HOUR;

    use super::*;

    #[test]
    fn after_a_reboot_with_the_clock_behind_a_pause_lasts_no_longer_than_was_asked() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::claim(folder.path().into()).unwrap();
        state.save(UNTIL_FILE, &(now_ms() + 30 * DAY));
        assert_eq!(Pause::load(&state).unwrap().length_ms, DAY);
        state.save(PAUSE_FILE, &Pause { boot: !clock::boot(), ..Pause::lasting(HOUR) });
        assert_eq!(Pause::load(&state).unwrap().length_ms, HOUR);
        state.save(UNTIL_FILE, &(now_ms() - 1));
        assert!(Pause::load(&state).is_none());
    }
}
