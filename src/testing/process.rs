//! One run of a server, under a shell that signals it and outlives its owner long enough to end it.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

const READY_LINES: [&str; 2] = ["Ready to accept connections", "Sentinel ID is"];

#[derive(Debug)]
pub(super) struct Process(Child);

impl Process {
    /// Returns once the server accepts commands. If it exits instead, the error is its log.
    pub(super) fn start(
        directory: &Path,
        config: &Path,
        arguments: &[String],
        environment: &[(OsString, OsString)],
    ) -> io::Result<Self> {
        let mut shell = Command::new("sh");
        shell.args(["-c", include_str!("supervise.sh"), "sh"]);
        shell.arg(directory).arg(config).args(arguments);
        shell.envs(environment.iter().cloned());
        shell.current_dir(directory).stdin(Stdio::piped());
        shell.stdout(Stdio::piped()).stderr(Stdio::piped());
        // Ctrl-C must end only the owner, so that the shell is left to clean up.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut shell, 0);
        let mut process = Self(shell.spawn()?);

        let mut log = String::new();
        let output = process.0.stdout.take().map(BufReader::new);
        for line in output.into_iter().flat_map(BufRead::lines) {
            let line = line?;
            if READY_LINES.iter().any(|ready| line.contains(ready)) {
                return Ok(process);
            }
            log.push('\n');
            log.push_str(&line);
        }
        Err(io::Error::other(log))
    }

    /// Returns once the signal is sent. A server that has gone needs none.
    pub(super) fn signal(&mut self, name: &str) {
        if let (Some(requests), Some(confirmations)) = (&mut self.0.stdin, &mut self.0.stderr)
            && writeln!(requests, "{name}").is_ok()
        {
            let _ = confirmations.read(&mut [0]);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal("KILL");
        let _ = self.0.wait();
    }
}
