//! Reads the records of the kernel log, and finds GPU faults in them.

mod messages;

use std::{
    fs::File,
    io::{ErrorKind, Read},
    path::Path,
};

use messages::Logged;
use rustix::fs::{Mode, OFlags};

use crate::{
    clock::RunClock,
    observations::{FaultEvent, Observations, Outcome, Status},
};

/// The read buffer's size. A record has at most 8 KiB, and the kernel fails a read that it does not
/// fit in.
const RECORD_BYTES: usize = 16 << 10;
/// The limit on reads in one tick, so that a flooded log cannot delay the tick.
const MAX_READS: usize = 20_000;

pub(crate) struct KernelLog {
    file: File,
    /// The start of a line whose end has not been read.
    partial: Vec<u8>,
    lines_read: u64,
}

impl KernelLog {
    /// Opens the kernel log, and records in `seen` whether that worked.
    pub(crate) fn open(root: &Path, seen: &mut Observations) -> Option<Self> {
        let path = root.join("dev/kmsg");
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        match rustix::fs::open(&path, flags, Mode::empty()) {
            Ok(fd) => {
                seen.kmsg = Outcome::ok(());
                Some(Self { file: fd.into(), partial: Vec::new(), lines_read: 0 })
            }
            Err(error) => {
                seen.kmsg_denied = error.kind() == ErrorKind::PermissionDenied;
                let remedy = if seen.kmsg_denied { "; give the agent CAP_SYSLOG" } else { "" };
                let reason = format!("cannot read {}: {error}{remedy}", path.display());
                seen.kmsg = Outcome::without_answer(Status::Absent, reason);
                None
            }
        }
    }

    /// The faults logged since the last call; at first, all that the kernel still has.
    pub(crate) fn read(&mut self, clock: RunClock) -> Vec<FaultEvent> {
        let mut events = Vec::new();
        let mut buffer = [0; RECORD_BYTES];
        for round in 0..MAX_READS {
            match self.file.read(&mut buffer) {
                // A saved log may lack its last newline. None has come for a whole tick, so end the
                // line.
                Ok(0) if round == 0 && !self.partial.is_empty() => self.partial.push(b'\n'),
                Ok(count @ 1..) => self.partial.extend_from_slice(&buffer[..count]),
                // Records were overwritten unread; the next read gives the oldest that is left.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => continue,
                _ => break,
            }
            let whole = self.partial.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            for line in String::from_utf8_lossy(&self.partial[..whole]).lines() {
                self.lines_read += 1;
                events.extend(parse_record(line, self.lines_read, clock));
            }
            self.partial.drain(..whole);
            self.partial.truncate(RECORD_BYTES);
        }
        events
    }
}

/// Parses a record, `priority,sequence,microseconds,flags;text`. A line without that header, as in
/// saved `dmesg` output, uses `line_number` as its sequence number.
pub(crate) fn parse_record(line: &str, line_number: u64, clock: RunClock) -> Option<FaultEvent> {
    let with_header = line.split_once(';').and_then(|(header, text)| {
        let mut fields = header.split(',').map(|field| field.parse::<i64>().ok());
        Some((fields.next()??, fields.next()??, fields.next()??, text))
    });
    let (sequence, time_ms, text) = match with_header {
        // Only facility 0 is the kernel's own; programs can write to the log under the others.
        Some((8.., ..)) => return None,
        Some((_, sequence, micros, text)) => {
            (sequence.try_into().ok()?, clock.convert_kernel_time(micros), text)
        }
        None => (line_number, clock.now_ms(), line),
    };
    let Logged { kind, code, pci, message, origin } = messages::parse(text)?;
    let fatal = message.split([' ', ',']).any(|word| word == "Fatal");
    // The kernel escapes the line breaks within a record.
    let lines: Vec<_> = message.split("\\x0a").flat_map(str::lines).map(str::trim).collect();
    let message =
        Some(lines.join(" ").replace(" NVRM: ", " ")).filter(|message| !message.is_empty());
    Some(FaultEvent { kind, code, pci, time_ms, message, fatal, origin, sequence: Some(sequence) })
}

#[cfg(test)]
mod tests {
    use gpuinv_proto::v1::FaultKind;
    use proptest::prelude::*;

    use super::*;

    fn parse(line: &str) -> Option<(FaultKind, String, u32, bool)> {
        let seen = parse_record(line, 1, RunClock::start())?;
        Some((seen.kind, seen.pci.to_string(), seen.code, seen.fatal))
    }

    #[test]
    fn reads_each_form_of_fault() {
        let xid = |code| Some((FaultKind::Xid, "0000:9b:00.0".to_owned(), code, false));
        assert_eq!(parse("4,7,100,-;NVRM: Xid (PCI:0000:9b:00): 119, pid=1, Timeout"), xid(119));
        assert_eq!(parse("4,7,100,-;NVRM: Xid (0000:9b:00): 31"), xid(31));
        assert_eq!(parse("4,7,100,-;NVRM: Xid (PCI:0000:9b:00 GPU-I:01): 94, Nonfatal"), xid(94));
        assert_eq!(parse("[12.5] NVRM: GPU 0000:9b:00.0: GPU has fallen off the bus."), xid(79));
        assert_eq!(
            parse("3,8,100,-;nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 4"),
            Some((FaultKind::Sxid, "0000:06:00.0".to_owned(), 20034, true))
        );
    }

    #[test]
    fn lines_from_other_writers_are_ignored() {
        assert_eq!(parse("12,7,100,-;NVRM: Xid (PCI:0000:9b:00): 79, written by a program"), None);
        assert_eq!(parse("6,7,100,-;r8169: Xid (PCI:0000:9b:00): 541"), None);
        assert_eq!(parse("4,7,100,-;NVRM: GPU 0000:9b:00.0: GPU serial number is 1."), None);
    }

    proptest! {
        #[test]
        fn any_timestamp_gives_a_time_that_has_passed(micros: i64) {
            let clock = RunClock::start();
            let line = format!("4,1,{micros},-;NVRM: Xid (PCI:0000:01:00): 13, x");
            prop_assert!(parse_record(&line, 1, clock).unwrap().time_ms <= clock.now_ms());
        }
    }
}
