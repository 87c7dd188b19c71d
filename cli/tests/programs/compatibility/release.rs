//! One release's files, and putting them to work.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use gpuinv_drivers::Machine;
use gpuinv_test_postgres::Database;
use serde_json::Value;

use crate::support::{Running, Site, program};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../compatibility");
/// The node whose spool is kept.
pub(super) const NODE: &str = "gpu1";

pub(super) struct Release(PathBuf);

impl Release {
    pub(super) fn all() -> Vec<Self> {
        files(Path::new(FOLDER)).into_iter().map(Self).collect()
    }

    pub(super) fn begin(version: &str) -> Self {
        let folder = Path::new(FOLDER).join(version);
        assert!(!folder.exists(), "{version} is kept already, and must stay as it is");
        fs::create_dir_all(&folder).unwrap();
        Self(folder)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub(super) fn on_sqlite(&self, site: Site) -> Site {
        copy(&self.path("store.sqlite"), &site.machine.path("home/gpuinv/gpuinv.sqlite"));
        self.serve(site)
    }

    pub(super) fn on_postgres(&self, database: Database) -> Site {
        let mut psql = Command::new("psql");
        psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file"]);
        output_of(psql.arg(self.path("store.postgres.sql")).arg(database.url()));
        self.serve(Site { database: Some(database), ..Site::new() })
    }

    /// Its SQLite store is a backup too.
    pub(super) fn restore(&self, site: &Site) {
        let mut restore = site.command("gpuinv-server");
        restore.envs(site.database.iter().map(|database| ("GPUINV_DATABASE", database.url())));
        output_of(restore.arg("restore").arg(self.path("store.sqlite")));
    }

    pub(super) fn restored(&self) -> Site {
        let site = Site::new();
        self.restore(&site);
        self.serve(site)
    }

    fn serve(&self, mut site: Site) -> Site {
        copy(&self.path("admin.token"), &site.machine.path("home/gpuinv/admin.token"));
        site.start_server_with(&["--keep-samples", "36500d", "--keep-rollups", "36500d"]);
        site
    }

    /// The agent has no token but the credential that it kept.
    pub(super) fn deliver_spool(&self, site: &Site) {
        let machine = Machine::new();
        copy(&self.path("agent-state"), &machine.path("home/gpuinv/agent"));
        let mut agent = site.command_on(&machine, "gpuinv-agent");
        let _agent = Running::start(agent.args(["run", "--name", NODE]).env_remove("GPUINV_TOKEN"));
        // This machine has no GPUs, which the agent tells once it has sent all that was before.
        site.rows_when(&["nodes", NODE], |nodes| nodes[0]["gpus_ok"] == 0);
    }

    pub(super) fn scan(&self, machine: &Machine) -> Vec<Value> {
        let mut scan = machine.command(program("gpuinv-agent"));
        scan.args(["scan", "-o", "json", "--replay"]).arg(self.path("recording.json"));
        vec![serde_json::from_str(&output_of(&mut scan)).unwrap()]
    }
}

/// Sorted, and never none.
pub(super) fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    assert!(!files.is_empty(), "{} is empty", folder.display());
    files.sort();
    files
}

/// A file, or a folder with its files.
pub(super) fn copy(from: &Path, to: &Path) {
    if from.is_dir() {
        files(from).iter().for_each(|file| copy(file, &to.join(file.file_name().unwrap())));
    } else if from.is_file() {
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::write(to, fs::read(from).unwrap()).unwrap();
    }
}

#[track_caller]
pub(super) fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
