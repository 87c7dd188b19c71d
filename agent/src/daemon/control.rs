//! The control socket, through which `pause`, `resume`, `health` and `diag` reach the running agent.
//!
//! It is `control.sock` in the state folder. A client writes one [`Command`] as JSON, closes its
//! writing side, and reads one [`Response`] as JSON.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::{fs::PermissionsExt, net},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};

use crate::observations::test_result::TestResult;

/// Enough for the test results of a node's GPUs.
const MAX_MESSAGE_BYTES: u64 = 4 << 20;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(90);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
pub(crate) enum Command {
    Pause {
        until_ms: i64,
    },
    Resume,
    #[serde(rename = "Standing")]
    Health,
    /// From a run of `diag` that has just ended, and began at this time of the boot clock.
    TakeResults {
        results: Vec<TestResult>,
        start_ms: i64,
    },
}

/// The command's output, or the reason why it failed.
pub(crate) type Response = Result<String, String>;

/// A received command, and the channel for its response.
pub(crate) type PendingCommand = (Command, oneshot::Sender<Response>);

/// A socket's path is limited to 107 bytes, so this path goes through a descriptor of the folder.
/// The path is valid only while the returned file is open.
fn socket_path(state_dir: &Path) -> io::Result<(File, PathBuf)> {
    let folder = File::open(state_dir)?;
    let path = format!("/proc/self/fd/{}/control.sock", folder.as_raw_fd());
    Ok((folder, path.into()))
}

/// Whether an agent on this machine listens on this folder's socket.
pub(crate) fn is_listening(state_dir: &Path) -> bool {
    socket_path(state_dir).is_ok_and(|(_folder, path)| net::UnixStream::connect(path).is_ok())
}

/// Forwards each received command to `commands`, until that channel is closed.
pub(crate) fn listen(state_dir: &Path, commands: mpsc::Sender<PendingCommand>) -> io::Result<()> {
    let (_folder, path) = socket_path(state_dir)?;
    // We hold the folder's lock, so an existing socket was left by an agent that has ended.
    let _ = fs::remove_file(&path);
    let listener = UnixListener::bind(&path)?;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
    tokio::spawn(async move {
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = commands.closed() => return,
            };
            match accepted {
                Ok((socket, _)) => {
                    tokio::spawn(timeout(ANSWER_TIMEOUT, forward(socket, commands.clone())));
                }
                // Running out of descriptors or memory is temporary.
                Err(_) => sleep(ACCEPT_RETRY_DELAY).await,
            }
        }
    });
    Ok(())
}

async fn forward(
    mut socket: UnixStream,
    commands: mpsc::Sender<PendingCommand>,
) -> anyhow::Result<()> {
    let command = serde_json::from_slice(&read_all(&mut socket).await?)?;
    let (respond, response) = oneshot::channel();
    commands.send((command, respond)).await?;
    Ok(socket.write_all(&serde_json::to_vec(&response.await?)?).await?)
}

/// Sends a command to the running agent, and waits for the response.
pub(crate) async fn send(state_dir: &Path, command: &Command) -> anyhow::Result<String> {
    let connect = async {
        let (_folder, path) = socket_path(state_dir)?;
        UnixStream::connect(path).await
    };
    let mut socket = connect.await.map_err(|error| {
        anyhow!(
            "no agent answers in {}: {error}; run this as the agent's user or root, with its --state-dir",
            state_dir.display()
        )
    })?;
    socket.write_all(&serde_json::to_vec(command)?).await?;
    socket.shutdown().await?;
    let answer = timeout(ANSWER_TIMEOUT, read_all(&mut socket)).await;
    let response: Option<Response> =
        answer.ok().and_then(|bytes| serde_json::from_slice(&bytes.ok()?).ok());
    response.context("the agent did not answer; see its log")?.map_err(anyhow::Error::msg)
}

async fn read_all(socket: &mut UnixStream) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    socket.take(MAX_MESSAGE_BYTES).read_to_end(&mut bytes).await?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[test]
    fn commands_keep_their_released_encoding() {
        let commands = [Command::Pause { until_ms: 5 }, Command::Resume, Command::Health];
        let json = serde_json::to_string(&commands).unwrap();
        assert_eq!(json, r#"[{"Pause":{"until_ms":5}},"Resume","Standing"]"#);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_gives_up_on_an_agent_that_does_not_answer() {
        let folder = tempfile::tempdir().unwrap();
        let _silent = net::UnixListener::bind(folder.path().join("control.sock")).unwrap();
        let start = Instant::now();
        let error = send(folder.path(), &Command::Resume).await.unwrap_err();
        assert_eq!(error.to_string(), "the agent did not answer; see its log");
        assert_eq!(start.elapsed().as_secs(), ANSWER_TIMEOUT.as_secs());
    }
}
