//! Real servers, each in a temporary folder and on a free port.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tokio::net::TcpSocket;

/// Databases refuse to run as root.
const NOBODY: u32 = 65_534;

pub struct Daemon {
    pub port: u16,
    folder: TempDir,
    runs_as_nobody: bool,
    process: Option<(Child, Command)>,
    /// The signal that ends it at once, and its children with it.
    end: &'static str,
    /// Bound and never listening, so that nobody else is given the port during a restart.
    _reserved: TcpSocket,
}

impl Daemon {
    pub fn new(end: &'static str) -> Self {
        let folder = TempDir::new().unwrap();
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        if is_root {
            chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let (_reserved, port) = reserve_port();
        Self { port, folder, runs_as_nobody: is_root, process: None, end, _reserved }
    }

    /// For a server that agrees to run as root, and whose program no other user may be able to reach.
    pub fn run_by_this_user(mut self) -> Self {
        self.runs_as_nobody = false;
        self
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A program that is to run in the folder, with these arguments apart by spaces.
    pub fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(find(program));
        command.args(arguments.split_whitespace()).current_dir(self.folder()).env("LC_ALL", "C");
        if self.runs_as_nobody {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn prepare(&self, program: &str, arguments: &str) {
        let output = self.command(program, arguments).output().unwrap();
        assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn start(&mut self, program: &str, arguments: &str) {
        let mut command = self.command(program, arguments);
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        self.process = Some((child, command));
    }

    pub fn signal(&self, name: &str) {
        signal(self.process.as_ref().unwrap().0.id(), name);
    }

    pub fn stop(&mut self, with: &str) {
        self.signal(with);
        self.process.as_mut().unwrap().0.wait().unwrap();
    }

    pub fn start_again(&mut self) {
        let (child, command) = self.process.as_mut().unwrap();
        *child = command.spawn().unwrap();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.process.as_mut().is_some_and(|(child, _)| child.try_wait().unwrap().is_none()) {
            self.stop(self.end);
        }
    }
}

/// Signals a process that the test has started.
pub fn signal(process: u32, name: &str) {
    let kill = format!("kill -{name} {process}");
    assert!(std::process::Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

/// A server that sets `SO_REUSEADDR` can still bind the port.
pub fn reserve_port() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

/// Looks on the path, and where Debian keeps servers. An absolute path stays as it is.
pub fn find(program: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .chain(versions.map(|version| version.path().join("bin")))
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join(program))
        .find(|path| path.exists())
        .unwrap_or_else(|| panic!("{program} is missing: `scripts/test` installs it"))
}
