//! One line on standard error that tells of long work, on a terminal only.
//!
//! A process has one such line, which all other output makes way for.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    sync::{Mutex, MutexGuard, Once, PoisonError},
    thread,
    time::{Duration, Instant},
};

use gpuinv_model::time;

use crate::{
    escape,
    fit::shortened,
    tty::{is_capable, width_of},
};

/// Work that is quicker than this shows nothing.
const PATIENCE: Duration = Duration::from_secs(1);
const FRAME: Duration = Duration::from_millis(125);
const SPINNER: [char; 4] = ['|', '/', '-', '\\'];
const ERASE: &str = "\r\x1b[K";

static LINE: Mutex<Option<Line>> = Mutex::new(None);

struct Line {
    activity: String,
    since: Instant,
    is_drawn: bool,
}

/// Says what the program is doing, until it prints its answer, ends, or calls [`end`].
pub fn show(activity: &str) {
    static PAINTER: Once = Once::new();
    if !is_capable(io::stderr()) {
        return;
    }
    let fresh = || Line { activity: String::new(), since: Instant::now(), is_drawn: false };
    line().get_or_insert_with(fresh).activity = escape(activity).into_owned();
    PAINTER.call_once(|| drop(thread::Builder::new().spawn(paint)));
}

/// As [`show`], but a line that has ended stays away.
pub fn update(activity: &str) {
    line().iter_mut().for_each(|line| line.activity = escape(activity).into_owned());
}

/// Erases the progress line, and shows no more.
pub fn end() {
    let mut line = line();
    line.iter_mut().for_each(Line::erase);
    *line = None;
}

/// Ends the progress line once output reaches the terminal. It stays while output goes to a file.
pub(crate) fn end_for_answer() {
    let target = || File::from(io::stdout().as_fd().try_clone_to_owned().ok()?).metadata().ok();
    if !target().is_some_and(|stdout| stdout.is_file()) {
        end();
    }
}

/// Takes the line away while `write` writes to standard error.
pub fn aside(write: impl FnOnce()) {
    let mut line = line();
    line.iter_mut().for_each(Line::erase);
    write();
}

fn line() -> MutexGuard<'static, Option<Line>> {
    LINE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn paint() {
    for spinner in SPINNER.into_iter().cycle() {
        thread::sleep(FRAME);
        if let Some(line) = line().as_mut().filter(|line| line.since.elapsed() >= PATIENCE) {
            line.draw(spinner);
        }
    }
}

impl Line {
    fn draw(&mut self, spinner: char) {
        // A job in the background would write over its user's prompt.
        let foreground = rustix::termios::tcgetpgrp(io::stderr());
        if foreground.is_ok_and(|group| group != rustix::process::getpgrp()) {
            return;
        }
        let elapsed = time::rounded(time::millis(self.since.elapsed()));
        let text = format!("{spinner} {} ({elapsed})", self.activity);
        // A line that wraps cannot be erased.
        let room = width_of(io::stderr()).map_or(usize::MAX, |width| width - 1);
        self.is_drawn = write!(io::stderr(), "{ERASE}{}", shortened(&text, room)).is_ok();
    }

    fn erase(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            // An error is ignored here. The next write will meet it too, and report it.
            let _ = io::stderr().write_all(ERASE.as_bytes());
        }
    }
}
