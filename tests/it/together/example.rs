//! Runs an example's binary, which `cargo test --all-features` has built.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::support::{Backend, Site, soon};

pub(super) fn command(name: &str, backend: &Backend) -> Command {
    let tests = std::env::current_exe().unwrap();
    let program = tests.with_file_name(format!("../examples/{name}"));
    assert!(
        program.exists(),
        "run `cargo build --all-features --examples` first"
    );
    let mut command = Command::new(program);
    command.env("REDIS_URL", backend.url());
    command.env("LISTEN", "127.0.0.1:0");
    command.stdout(Stdio::piped()).stderr(Stdio::null());
    command.kill_on_drop(true);
    command
}

/// An example that serves until it is dropped.
pub(super) struct Running {
    pub(super) site: Site,
    _process: Child,
}

impl Running {
    pub(super) async fn start(command: &mut Command) -> Self {
        let mut process = command.spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let line = soon("its address", lines.next_line()).await.unwrap();
        let line = line.expect("the example to start");
        let address = line.strip_prefix("Open http://").unwrap();
        Self {
            site: Site::at(address.parse().unwrap()),
            _process: process,
        }
    }
}
