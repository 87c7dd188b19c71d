//! Whatever happens to the files, each message arrives once or is counted as lost.

use std::{collections::BTreeSet, os::unix::fs::symlink};

use super::*;

/// Counts arrived and lost messages as a server does, without trusting the agent's own counts.
#[derive(Default)]
struct Server {
    welcome: Welcome,
    /// Each run with its mark, the newest run last.
    marks: Vec<(u64, u64)>,
    arrived: BTreeSet<(u64, u64)>,
}

impl Server {
    /// One connection, which breaks after `batches`.
    fn receive(&mut self, spool: &mut Spool, batches: usize) {
        for count in 0..batches {
            let Some(batch) = spool.next_batch(&self.welcome, count == 0) else {
                // The next tick would come with no context.
                if count == 0 { continue } else { return }
            };
            let known = self.marks.iter().position(|mark| mark.0 == batch.run);
            let at = known.unwrap_or(if batch.late { 0 } else { self.marks.len() });
            if known.is_none() {
                self.marks.insert(at, (batch.run, 0));
            }
            assert!(
                batch.late || self.marks.iter().all(|mark| mark.0 <= batch.run),
                "out of order"
            );
            for message in &batch.messages {
                assert!(batch.late || message.sequence > self.marks[at].1);
                self.marks[at].1 = self.marks[at].1.max(message.sequence);
                if message.tick.is_some() {
                    assert_eq!(message.time_ms, time_ms(batch.run, message.sequence));
                    assert!(self.arrived.insert((batch.run, message.sequence)), "it came twice");
                }
                self.welcome.record(batch.run, message);
            }
        }
    }

    fn receive_all(&mut self, spool: &mut Spool) {
        self.receive(spool, usize::MAX);
    }

    /// How many have arrived, and how many are counted as lost.
    fn counts(&self) -> (u64, u64) {
        let arrived = self.arrived.len() as u64;
        (arrived, self.marks.iter().map(|mark| mark.1).sum::<u64>() - arrived)
    }
}

fn time_ms(run: u64, sequence: u64) -> i64 {
    (run * 1000 + sequence) as i64
}

/// A run whose messages take 32 KiB each, so that eight fill a segment.
fn sample(state: &Path, run: u64, count: u64) -> Spool {
    // Real runs are random, and so never one flipped bit apart.
    let run = run * 0x0101;
    let mut spool = open(state, u64::MAX, run);
    let tick = Some(Tick { present: vec![run as u8; 32 << 10], ..Tick::default() });
    for sequence in 1..=count {
        let (time_ms, tick) = (time_ms(run, sequence), tick.clone());
        spool.append(AgentMessage { sequence, time_ms, tick, ..AgentMessage::default() });
    }
    spool
}

fn files(folder: PathBuf) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    files.sort();
    files
}

/// Replaces a file with a symlink to itself. Unlike permissions, that stops root too.
struct Hidden(PathBuf, PathBuf);

impl Hidden {
    fn hide(state: &Path, path: &Path) -> Self {
        let aside = state.join(path.file_name().unwrap()).with_extension("aside");
        fs::rename(path, &aside).unwrap();
        symlink(path, path).unwrap();
        Self(path.to_owned(), aside)
    }

    fn restore(self) {
        // A segment that the server turned out to have is deleted unread.
        if fs::remove_file(&self.0).is_ok() {
            fs::rename(&self.1, &self.0).unwrap();
        }
    }
}

/// Damages a file, and returns the maximum number of messages that this may lose.
fn damage(path: &Path, random: &mut fastrand::Rng) -> u64 {
    let mut bytes = fs::read(path).unwrap();
    if bytes.is_empty() {
        return 0;
    }
    // Aim at the header half of the time: it is small, but matters most.
    let reach = if random.bool() { bytes.len().min(48) } else { bytes.len() };
    let at = random.usize(..reach);
    let cost = match random.u8(..4) {
        0 => return fs::remove_file(path).map(|()| 8).unwrap(),
        1 => {
            bytes.truncate(at);
            8
        }
        _ => {
            bytes[at] ^= 1 << random.u8(..8);
            1
        }
    };
    fs::write(path, bytes).unwrap();
    cost
}

#[test]
fn arrived_and_counted_as_lost_add_up_to_sampled_after_random_damage() {
    for seed in 0..40 {
        let (state, mut server) = (state(), Server::default());
        let (state, mut random) = (state.path(), fastrand::Rng::with_seed(seed));
        let (mut sampled, mut max_lost, mut hidden) = (0, 0, Vec::<Hidden>::new());
        for run in 1..=4 {
            let count = random.u64(1..20);
            let mut spool = sample(state, run, count);
            sampled += count;
            server.receive(&mut spool, [0, 3, 1000][random.usize(..3)]);
            if random.bool() {
                hidden.drain(..).for_each(Hidden::restore);
                spool.retry_disk();
                server.receive(&mut spool, random.usize(..4));
            }
            let folder = state.join(SEGMENTS_FOLDER);
            if folder.is_symlink() {
                // The messages that this run could not write are lost when it ends.
                max_lost += count;
            } else if hidden.is_empty() && random.u8(..5) == 0 {
                hidden.push(Hidden::hide(state, &folder));
            } else {
                for path in files(folder).iter().filter(|path| !path.is_symlink()) {
                    match random.u8(..6) {
                        0 => hidden.push(Hidden::hide(state, path)),
                        1 | 2 => max_lost += damage(path, &mut random),
                        _ => {}
                    }
                }
            }
        }
        server.receive_all(&mut sample(state, 5, 1));
        let (arrived, lost) = server.counts();
        assert_eq!(arrived + lost, sampled + 1, "seed {seed}");

        hidden.into_iter().for_each(Hidden::restore);
        let mut last = sample(state, 6, 1);
        server.receive_all(&mut last);
        last.delete_delivered(i64::MAX);
        server.receive_all(&mut last);
        let (arrived, lost) = server.counts();
        assert_eq!(arrived + lost, sampled + 2, "seed {seed}");
        assert!(lost <= max_lost, "seed {seed}: {lost} were lost, for {max_lost} damaged");
        for folder in [SEGMENTS_FOLDER, MANIFESTS_FOLDER] {
            assert_eq!(files(state.join(folder)).len(), 1, "seed {seed}: {folder}");
        }
    }
}

#[test]
fn damaged_manifests_lose_nothing() {
    for seed in 0..8 {
        let (state, mut server) = (state(), Server::default());
        let mut random = fastrand::Rng::with_seed(seed);
        (1..=2).for_each(|run| drop(sample(state.path(), run, 10)));
        for path in files(state.path().join(MANIFESTS_FOLDER)) {
            damage(&path, &mut random);
        }
        server.receive_all(&mut sample(state.path(), 3, 1));
        assert_eq!(server.counts(), (21, 0), "seed {seed}");
    }
}

#[test]
fn what_cannot_be_read_is_counted_as_lost_until_it_is_sent() {
    for (closed, lost) in [("spool", 20), ("spool/000000000002.spool", 8)] {
        for has_manifest in [true, false] {
            let (state, mut server) = (state(), Server::default());
            let state = state.path();
            sample(state, 1, 20);
            if !has_manifest {
                fs::remove_dir_all(state.join(MANIFESTS_FOLDER)).unwrap();
            }
            let file = Hidden::hide(state, &state.join(closed));
            let mut spool = sample(state, 2, 1);
            server.receive_all(&mut spool);
            assert!(spool.disk_problem().unwrap().contains(closed));
            assert_eq!(server.counts().0, 21 - lost);
            assert!(!has_manifest || server.counts().1 == lost);

            file.restore();
            spool.retry_disk();
            server.receive_all(&mut spool);
            assert_eq!((server.counts(), spool.disk_problem()), ((21, 0), None));
        }
    }
}
