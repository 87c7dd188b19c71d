//! Starting the programs, and asking the command line.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Output},
    sync::Once,
};

use gpuinv_drivers::{Machine, WallClock, wait_for};
use gpuinv_proto::Access;
use gpuinv_test_postgres::Database;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::Value;
use tempfile::NamedTempFile;

/// Cargo builds the other crates' programs for their own tests, so this seldom has work to do.
pub(crate) fn program(name: &str) -> PathBuf {
    static BUILD: Once = Once::new();
    BUILD.call_once(|| {
        let mut build = Command::new(env!("CARGO"));
        build.args(["build", "--quiet", "--workspace", "--bins", "--test", "programs"]);
        assert!(
            build
                .args((!cfg!(debug_assertions)).then_some("--release"))
                .status()
                .unwrap()
                .success()
        );
    });
    Path::new(env!("CARGO_BIN_EXE_gpuinv")).with_file_name(name)
}

/// A program in the background, which is killed when this is dropped.
pub(crate) struct Running {
    child: Child,
    log: NamedTempFile,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let writer = || File::options().append(true).open(log.path()).unwrap();
        Self { child: command.stdout(writer()).stderr(writer()).spawn().unwrap(), log }
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    /// Waits for `text` in the output, and returns the word after it.
    pub(crate) fn word_after(&mut self, text: &str) -> String {
        wait_for(text, || {
            assert_eq!(self.child.try_wait().unwrap(), None, "{}", self.log());
            Some(self.log().split_once(text)?.1.split_once([' ', ';', '\n'])?.0.to_owned())
        })
    }

    /// Returns all that it has written.
    pub(crate) fn kill(mut self) -> String {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        self.log()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Its files cannot grow beyond this, as on a full disk. It must ignore SIGXFSZ.
    pub(crate) fn limit_file_size(&self, bytes: Option<u64>) {
        let limit = Rlimit { current: bytes, maximum: None };
        prlimit(Some(Pid::from_child(&self.child)), Resource::Fsize, limit).unwrap();
    }

    pub(crate) fn wait(&mut self) -> ExitStatus {
        wait_for("the program to end", || self.child.try_wait().unwrap())
    }

    pub(crate) fn stop(mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.child.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// An administrator's machine, with a home folder of its own, and a server that can be stopped.
pub(crate) struct Site {
    pub machine: Machine,
    pub server: Option<Running>,
    pub address: Option<String>,
    /// The admin token, once a server has run.
    pub token: Option<String>,
    pub database: Option<Database>,
    /// For all of its programs, in place of the real one.
    pub clock: Option<WallClock>,
}

impl Site {
    pub(crate) fn new() -> Self {
        Self {
            machine: Machine::new(),
            server: None,
            address: None,
            token: None,
            database: None,
            clock: None,
        }
    }

    pub(crate) fn with_server(database: Option<Database>) -> Self {
        let mut site = Self { database, ..Self::new() };
        site.start_server();
        site
    }

    pub(crate) fn command(&self, name: &str) -> Command {
        self.command_on(&self.machine, name)
    }

    pub(crate) fn command_on(&self, machine: &Machine, name: &str) -> Command {
        let mut command = machine.command(program(name));
        command.env("XDG_DATA_HOME", machine.path("home")).env("TZ", "UTC");
        command.envs(self.address.iter().map(|address| ("GPUINV_SERVER", address)));
        command.envs(self.token.iter().map(|token| ("GPUINV_TOKEN", token)));
        if let Some(clock) = &self.clock {
            clock.give_to(&mut command);
        }
        command
    }

    /// On the same address and store as before, if it has run.
    pub(crate) fn start_server(&mut self) {
        self.start_server_with(&[]);
    }

    pub(crate) fn start_server_with(&mut self, flags: &[&str]) {
        let mut command = self.command("gpuinv-server");
        command.args(["--listen", self.address.as_deref().unwrap_or("127.0.0.1:0")]);
        command.envs(self.database.iter().map(|database| ("GPUINV_DATABASE", database.url())));
        let mut server = Running::start(command.args(flags));
        self.address = Some(server.word_after("listening on "));
        self.server = Some(server);
        let token = fs::read_to_string(self.machine.path("home/gpuinv/admin.token"));
        self.token = token
            .ok()
            .filter(|_| !flags.contains(&"--insecure"))
            .map(|token| token.trim().to_owned());
    }

    /// The administrator's way in, for gRPC clients.
    pub(crate) fn access(&self) -> Access {
        let token = self.token.as_ref().map(|token| token.parse().unwrap());
        Access::new(vec![self.address.as_ref().unwrap().parse().unwrap()], token)
    }

    /// A new token, as in `create_token(&["--role", "reader"])`.
    pub(crate) fn create_token(&self, flags: &[&str]) -> String {
        self.text(&[&["token", "create"], flags].concat()).trim().to_owned()
    }

    /// The page that Prometheus would scrape.
    pub(crate) fn metrics(&self) -> String {
        let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap();
        let request = client.get(format!("http://{}/metrics", self.address.as_ref().unwrap()));
        let request = request.bearer_auth(self.token.as_ref().unwrap());
        let page = async { request.send().await?.error_for_status()?.text().await };
        tokio::runtime::Runtime::new().unwrap().block_on(page).unwrap()
    }

    pub(crate) fn start_agent(&self, machine: &Machine, name: &str) -> Running {
        Running::start(self.command_on(machine, "gpuinv-agent").args([
            "run",
            "--name",
            name,
            "--interval",
            "100ms",
        ]))
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Output {
        self.command("gpuinv").args(arguments).output().unwrap()
    }

    #[track_caller]
    pub(crate) fn text(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments);
        assert!(
            output.status.success(),
            "{arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub(crate) fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.text(&[arguments, &["-o", "json"]].concat())).unwrap()
    }

    #[track_caller]
    pub(crate) fn rows(&self, arguments: &[&str]) -> Vec<Value> {
        serde_json::from_value(self.json(arguments)).unwrap()
    }

    /// Asks until the rows are as wanted.
    #[track_caller]
    pub(crate) fn rows_when(
        &self,
        arguments: &[&str],
        wanted: impl Fn(&[Value]) -> bool,
    ) -> Vec<Value> {
        wait_for(&format!("the wanted rows from {arguments:?}"), || {
            Some(self.rows(arguments)).filter(|rows| wanted(rows))
        })
    }
}

/// The one line that a program fails with, after checking its exit status.
#[track_caller]
pub(crate) fn complaint(output: Output, status: i32) -> String {
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), said.lines().count()), (Some(status), 1), "{said}");
    said
}
