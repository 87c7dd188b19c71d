//! A wall clock that a test can set, for the programs that it starts.

use std::{fs, process::Command};

use tempfile::TempDir;

/// A wall clock that starts at the real time. Setting it does not affect the monotonic and boot
/// clocks.
pub struct WallClock(TempDir);

impl Default for WallClock {
    fn default() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("clock.c"), include_str!("wall_clock.c")).unwrap();
        let compiled = Command::new("cc")
            .args(["-shared", "-fPIC", "-Wall", "-Wextra", "-o", "clock.so", "clock.c", "-ldl"])
            .arg(format!("-DOFFSET_FILE={:?}", folder.path().join("offset")))
            .current_dir(folder.path())
            .status();
        assert!(compiled.unwrap().success());
        let clock = Self(folder);
        clock.set_offset_ms(0);
        clock
    }
}

impl WallClock {
    /// Makes the command read this clock.
    pub fn give_to<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("LD_PRELOAD", self.0.path().join("clock.so"))
    }

    /// Sets the clock this far ahead of the real one, also for programs that run.
    pub fn set_offset_ms(&self, offset_ms: i64) {
        let unfinished = self.0.path().join("unfinished");
        fs::write(&unfinished, offset_ms.to_string()).unwrap();
        fs::rename(unfinished, self.0.path().join("offset")).unwrap();
    }
}
