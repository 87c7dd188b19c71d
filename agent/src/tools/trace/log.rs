//! Takes samples at a steady pace, and writes each as a line of CSV.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
    time::Duration,
};

use gpuinv_model::time;
use gpuinv_program::note;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use super::{Sample, meter::Meter, summary::Summary};

/// The delay after a failed read, so that a crashing driver is not restarted for every sample.
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Log {
    /// The CSV file. It is unbuffered, so that `tail -f` works and a kill loses nothing.
    file: File,
    start: Instant,
    pub summary: Summary,
    /// The number of reads that failed.
    pub missed: u64,
    /// The first write error. It is reported at the end, so that a full disk does not stop the
    /// command.
    pub write_error: Option<io::Error>,
}

impl Log {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let mut file = File::create(path)?;
        file.write_all(b"time,elapsed,power,temp\n")?;
        let (start, summary) = (Instant::now(), Summary::default());
        Ok(Self { file, start, summary, missed: 0, write_error: None })
    }

    pub(crate) fn add(&mut self, sample: Sample) {
        let elapsed = self.start.elapsed().as_secs_f64();
        self.summary.add(elapsed, sample);
        let [power, temp] = [sample.watts, sample.celsius]
            .map(|it| it.map(|it| it.to_string()).unwrap_or_default());
        let line = format!("{},{elapsed:.4},{power},{temp}\n", time::rfc3339(time::now_ms()));
        if self.write_error.is_none() {
            self.write_error = self.file.write_all(line.as_bytes()).err();
        }
    }

    /// Samples until `end`, and then once more. A read is never cancelled, because the next read
    /// would get its answer.
    pub(crate) async fn follow(&mut self, meter: &mut Meter, every: Duration, end: impl Future) {
        let mut ticks = interval_at(Instant::now() + every, every);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut end = std::pin::pin!(end);
        let mut failing = false;
        loop {
            let due = async {
                if failing {
                    sleep(RETRY_AFTER).await;
                }
                ticks.tick().await
            };
            let is_last = tokio::select! {
                biased;
                _ = &mut end => true,
                _ = due => false,
            };
            let reading = meter.read(is_last).await;
            if let Err(reason) = &reading {
                self.missed += 1;
                if !failing {
                    note(&format!("note: the trace has a gap: {reason}"));
                }
            }
            failing = reading.is_err();
            self.add(reading.unwrap_or_default());
            if is_last {
                return;
            }
        }
    }
}
