//! Puts the terminal into raw mode, and restores it.

use std::{io, mem::ManuallyDrop, thread};

use anyhow::Context;
use ratatui::{
    DefaultTerminal, Frame,
    crossterm::{
        cursor::Show,
        event::{self, Event, KeyEvent},
        execute,
    },
};
use rustix::process::{Signal, kill_current_process_group};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

/// Each of these signals would otherwise end the program and leave the terminal raw.
const ENDINGS: [Signal; 7] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
];

pub(super) enum Input {
    Key(KeyEvent),
    Resized,
    Stop,
}

/// Dropping the screen restores the terminal, and so does a panic.
pub(super) struct Screen {
    /// ratatui's `drop` panics on a terminal that has hung up.
    terminal: ManuallyDrop<DefaultTerminal>,
    inputs: mpsc::Receiver<io::Result<Input>>,
}

impl Screen {
    pub(super) fn enter() -> anyhow::Result<Self> {
        let (sender, inputs) = mpsc::channel(64);
        for ending in ENDINGS {
            let (mut listener, sender) =
                (signal(SignalKind::from_raw(ending.as_raw()))?, sender.clone());
            tokio::spawn(async move {
                listener.recv().await;
                sender.send(Ok(Input::Stop)).await
            });
        }
        let screen = Self { terminal: take_over()?, inputs };
        thread::Builder::new().spawn(move || while sender.blocking_send(read()).is_ok() {})?;
        Ok(screen)
    }

    pub(super) fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> anyhow::Result<()> {
        // Pasted text and held keys cause one redraw, after the last of them.
        if self.inputs.is_empty() {
            self.terminal.draw(draw).context("cannot draw on the terminal")?;
        }
        Ok(())
    }

    pub(super) async fn input(&mut self) -> anyhow::Result<Input> {
        self.inputs.recv().await.unwrap_or(Ok(Input::Stop)).context("cannot read the terminal")
    }

    /// Does what Ctrl-Z does on a terminal that is not raw, and returns after `fg`.
    pub(super) fn suspend(&mut self) -> anyhow::Result<()> {
        give_back();
        kill_current_process_group(Signal::TSTP)?;
        self.terminal = take_over()?;
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

fn take_over() -> anyhow::Result<ManuallyDrop<DefaultTerminal>> {
    let terminal = ratatui::try_init().inspect_err(|_| give_back());
    terminal.map(ManuallyDrop::new).context("cannot set the terminal up")
}

fn give_back() {
    // These fail only on a terminal that is gone.
    let _ = ratatui::try_restore();
    let _ = execute!(io::stdout(), Show);
}

fn read() -> io::Result<Input> {
    loop {
        match event::read()? {
            Event::Key(key) => return Ok(Input::Key(key)),
            Event::Resize(..) => return Ok(Input::Resized),
            _ => {}
        }
    }
}
