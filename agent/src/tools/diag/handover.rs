//! Hands the results to the node's running agent, which makes them the cards' history.

use std::time::Duration;

use anyhow::Context;
use tokio::time::timeout;

use super::runner::Tested;
use crate::daemon::{
    control::{self, Command},
    state::StateOptions,
};

/// An agent that is frozen must not hold up the results for long.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns a line that says whether the agent took them. `start_ms` is by the boot clock.
pub(super) async fn offer(state: &StateOptions, tested: &[Tested], start_ms: i64) -> String {
    let of_gpus = tested.iter().filter(|tested| tested.target.gpu.is_some());
    let results: Vec<_> = of_gpus.flat_map(|tested| tested.results.clone()).collect();
    if results.is_empty() {
        return "The results are not kept, because no GPU was tested.".to_owned();
    }
    let send = async {
        let (folder, command) =
            (state.find_running_agent()?, Command::TakeResults { results, start_ms });
        let answer = timeout(ANSWER_TIMEOUT, control::send(&folder, &command)).await;
        answer.ok().context("the agent did not answer in time")?
    };
    send.await.unwrap_or_else(|error| format!("No agent took the results: {error:#}."))
}
