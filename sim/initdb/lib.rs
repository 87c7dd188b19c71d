//! A throwaway PostgreSQL server, for tests and the benchmark.
#![doc(hidden)]

use std::{
    env, fs, io,
    net::TcpListener,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

const NOBODY: u32 = 65_534;

/// A data folder that is set up to listen on a free port of the loopback. It is deleted with this value.
pub struct DataDir {
    programs: PathBuf,
    folder: TempDir,
    /// PostgreSQL refuses to run as root.
    other_user: Option<u32>,
    pub port: u16,
}

/// The folder of PostgreSQL's programs, if its server is installed.
pub fn find_programs() -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders =
        env::split_paths(&path).chain(versions.map(|version| version.path().join("bin")));
    // The other programs are beside the real `initdb`, and not always beside a link to it.
    let initdb = folders.find_map(|folder| folder.join("initdb").canonicalize().ok())?;
    Some(initdb.parent()?.to_owned())
}

impl DataDir {
    pub fn create(programs: PathBuf, initdb_flags: &[&str]) -> io::Result<Self> {
        let folder = TempDir::new()?;
        // Only root may give a folder away.
        let other_user = chown(folder.path(), Some(NOBODY), Some(NOBODY)).ok().map(|()| NOBODY);
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let data = Self { programs, folder, other_user, port };
        let made = data
            .command("initdb")
            .args(["--auth=trust", "--username=gpuinv"])
            .args(initdb_flags)
            .output()?;
        if !made.status.success() {
            return Err(io::Error::other(format!(
                "initdb failed: {}",
                String::from_utf8_lossy(&made.stderr)
            )));
        }
        let file = data.path().join("data/postgresql.conf");
        let settings = format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n"
        );
        fs::write(&file, fs::read_to_string(&file)? + &settings)?;
        Ok(data)
    }

    /// The data is in `data` below it.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn url(&self) -> String {
        format!("postgres://gpuinv@127.0.0.1:{}/postgres", self.port)
    }

    /// One of PostgreSQL's programs, on this data.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.env("PGDATA", self.path().join("data")).current_dir("/");
        if let Some(user) = self.other_user {
            command.uid(user).gid(user);
        }
        command
    }
}
