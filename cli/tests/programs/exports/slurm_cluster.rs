//! A real Slurm cluster of one node, `gpu1`, in namespaces of its own.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, ChildStdout, Command, Stdio},
    thread,
};

use gpuinv_drivers::{has_program, skip, wait_until};
use tempfile::TempDir;

const SCRIPT: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/exports/slurm_cluster.sh");
const NAMESPACES: [&str; 6] =
    ["--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"];
const SLURM_CONF: &str = "\
ClusterName=test
SlurmUser=root
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir=/run/slurm-spool
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
RebootProgram=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
PartitionName=all Nodes=ALL Default=YES
NodeName=DEFAULT Sockets=2 CoresPerSocket=4 ThreadsPerCore=1
";

/// The folder of slurm.conf, before the daemons start. Its `default` becomes `/etc/default`.
pub(super) struct Setup(TempDir);

pub(super) struct Cluster {
    child: Child,
    answers: BufReader<ChildStdout>,
    pub setup: Setup,
}

/// Slurm's daemons need root. CI has sudo, if it is not root already.
fn unshare() -> Command {
    let needs_sudo =
        !rustix::process::geteuid().is_root() && env::var("CI").is_ok_and(|it| it == "true");
    let mut command = Command::new(if needs_sudo { "sudo" } else { "env" });
    command.arg("unshare").args(NAMESPACES);
    command
}

impl Setup {
    /// `None` if the test is to be skipped.
    pub(super) fn new() -> Option<Self> {
        let programs = ["slurmctld", "slurmd", "scontrol", "munged", "ip", "unshare"];
        programs.into_iter().all(has_program).then_some(())?;
        if !unshare().arg("true").output().unwrap().status.success() {
            skip("the right to make namespaces");
            return None;
        }
        let setup = Self(TempDir::new().unwrap());
        fs::create_dir(setup.path("default")).unwrap();
        Some(setup)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// `more` ends slurm.conf, and has a line that starts with `NodeName=gpu1`.
    pub(super) fn start(self, more: &str) -> Cluster {
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        let host = host.trim().split('.').next().unwrap();
        let more = more.replace("NodeName=gpu1", "NodeName=gpu1 NodeAddr=127.0.0.1");
        let text = format!("SlurmctldHost={host}(127.0.0.1)\n{SLURM_CONF}{more}\n");
        fs::write(self.path("slurm.conf"), text).unwrap();
        let mut command = unshare();
        command.arg(SCRIPT).arg(self.0.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child =
            command.stderr(fs::File::create(self.path("log")).unwrap()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut cluster = Cluster { child, answers, setup: self };
        cluster.wait_for_state("idle|none");
        cluster
    }
}

impl Cluster {
    /// Runs a shell command in the cluster, and returns all that it printed.
    pub(super) fn run(&mut self, line: &str) -> String {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        let mut bytes = Vec::new();
        self.answers.read_until(0, &mut bytes).unwrap();
        assert_eq!(bytes.pop(), Some(0), "the cluster has ended");
        String::from_utf8(bytes).unwrap().trim().to_owned()
    }

    /// The node's state and reason, without the `*` that Slurm adds until its next ping is answered.
    pub(super) fn state(&mut self) -> String {
        self.run("sinfo --noheader --Node --format='%T|%E'").replacen("*|", "|", 1)
    }

    #[track_caller]
    pub(super) fn wait_for_state(&mut self, start: &str) {
        wait_until(start, || self.state().starts_with(start));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // This closes the script's input. The daemons end with it, the first process of their namespace.
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("{}", fs::read_to_string(self.setup.path("log")).unwrap_or_default());
        }
    }
}
