//! A test that runs part of itself in other processes, which it can stop and kill.
//!
//! The test begins with `if let Some(part) = Part::of_this_process() { ...; return; }`.

use std::io::Read;
use std::process::Stdio;

use redis_layers::{Redis, RedisBuilder};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{ChildStdin, ChildStdout, Command};

use super::backend::GENEROUS_TIMEOUT;
use super::{Backend, soon};

const PART: &str = "TEST_PART";
const SAID: &str = "said: ";

/// Killed when dropped.
pub(crate) struct Child {
    process: tokio::process::Child,
    output: Lines<BufReader<ChildStdout>>,
    _lifeline: ChildStdin,
}

impl Child {
    /// Runs `test`, given by its full name such as `lock::processes::a_holder_dies`.
    pub(crate) fn spawn(test: &str, backend: &Backend, role: &str) -> Self {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", test, "--nocapture"])
            .env(PART, [backend.url(), backend.prefix(), role].join("\n"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self {
            output: BufReader::new(process.stdout.take().unwrap()).lines(),
            _lifeline: process.stdin.take().unwrap(),
            process,
        }
    }

    /// The next thing that the child says, or `None` once it has ended.
    pub(crate) async fn hear(&mut self) -> Option<String> {
        loop {
            let line = soon("the child to speak", self.output.next_line()).await;
            let line = line.unwrap()?;
            assert_ne!(line, "running 0 tests", "no test has the given name");
            if let Some((_, said)) = line.split_once(SAID) {
                return Some(said.to_owned());
            }
        }
    }

    /// Sends `STOP`, `CONT` or `TERM`.
    pub(crate) fn signal(&self, name: &str) {
        let id = self.process.id().unwrap().to_string();
        let mut kill = std::process::Command::new("sh");
        kill.args(["-c", r#"kill -s "$0" "$1""#, name, &id]);
        assert!(kill.status().unwrap().success());
    }

    pub(crate) async fn kill(mut self) {
        self.process.kill().await.unwrap();
    }

    /// Waits for the child's part to end, and fails if that failed.
    pub(crate) async fn succeed(mut self) {
        while self.hear().await.is_some() {}
        assert!(self.process.wait().await.unwrap().success());
    }
}

/// The child's side.
pub(crate) struct Part {
    pub(crate) url: String,
    prefix: String,
    pub(crate) role: String,
}

impl Part {
    pub(crate) fn of_this_process() -> Option<Self> {
        let part = std::env::var(PART).ok()?;
        // Ends with the parent, however that ends.
        std::thread::spawn(|| {
            let _ = std::io::stdin().read(&mut [0]);
            std::process::exit(1);
        });
        let mut fields = part.splitn(3, '\n').map(str::to_owned);
        Some(Self {
            url: fields.next()?,
            prefix: fields.next()?,
            role: fields.next()?,
        })
    }

    pub(crate) fn builder(&self) -> RedisBuilder {
        let builder = Redis::builder().prefix(&self.prefix);
        builder.timeout(GENEROUS_TIMEOUT)
    }

    pub(crate) async fn connect(&self) -> Redis {
        self.builder().connect(&self.url).await.unwrap()
    }

    pub(crate) fn say(&self, text: impl std::fmt::Display) {
        println!("{SAID}{text}");
    }
}
