//! The live view of the fleet.
//!
//! Keys change the `state`, which always has one `question` for the server. The loop here keeps
//! `fetch`ing its answer, and `draw`s the state on the `screen`.

mod draw;
mod editor;
mod fetch;
mod page;
mod request;
mod screen;
mod state;
#[cfg(test)]
mod tests;

use std::{pin::pin, time::Duration};

use gpuinv_client::Client;
use gpuinv_model::time::now_ms;
use gpuinv_terminal::{progress, tty};
pub(crate) use request::{Listing, Sort};
use screen::{Input, Screen};
use state::{Action, State};
use tokio::time::sleep;

/// Keeps the age on the screen true while nothing else happens.
const REDRAW_EVERY: Duration = Duration::from_millis(500);
/// A key that is held down does not cost the server a query for each repeat.
const SETTLE: Duration = Duration::from_millis(50);

pub(crate) async fn watch(client: &Client, listing: Listing, every_ms: i64) -> anyhow::Result<()> {
    let mut state = State::new(client.access().to_string(), listing, every_ms);
    // A bad target or filter is reported before the screen opens, as by any other command.
    let first = fetch::answer(client, &state.question()).await?;
    state.receive(Ok(first), now_ms());
    progress::end();

    let coloured = tty::takes_colour(std::io::stdout());
    let mut screen = Screen::enter()?;
    let mut pause = state.pause();
    loop {
        let question = state.question();
        let due = sleep(pause);
        let mut asking = pin!(async {
            due.await;
            fetch::answer(client, &question).await
        });
        pause = loop {
            screen.draw(|frame| draw::draw(frame, &mut state, now_ms(), coloured))?;
            tokio::select! {
                answer = &mut asking => {
                    state.receive(answer, now_ms());
                    let is_searching = state.editor.as_ref().is_some_and(|it| it.is_sent) && state.question() != question;
                    break if is_searching { SETTLE } else { state.pause() };
                }
                input = screen.input() => match input? {
                    Input::Stop => return Ok(()),
                    Input::Resized => break SETTLE,
                    Input::Key(key) => match state.press(key) {
                        Some(Action::Quit) => return Ok(()),
                        Some(Action::Suspend) => screen.suspend()?,
                        None if state.question() != question => break SETTLE,
                        None => {}
                    },
                },
                () = sleep(REDRAW_EVERY) => {}
            }
        };
    }
}
