//! The load generator.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tempfile::TempDir;
use tokio::process::Command;

use super::client::Request;

pub struct Wrk(TempDir);

#[derive(Deserialize)]
pub struct Run {
    pub responses: u64,
    pub micros: f64,
    /// Responses with a status of 400 or more.
    pub refused: u64,
    broken: u64,
}

impl Wrk {
    pub fn new(requests: &[Request]) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let requests: String = requests.iter().map(Request::to_wire).collect();
        std::fs::write(directory.path().join("requests"), requests)?;
        std::fs::write(directory.path().join("wrk.lua"), include_str!("wrk.lua"))?;
        Ok(Self(directory))
    }

    pub async fn run(&self, server: SocketAddr, connections: usize, seconds: u32) -> Result<Run> {
        let output = Command::new("wrk")
            .args(["-t1", &format!("-c{connections}"), &format!("-d{seconds}")])
            .args(["-swrk.lua", &format!("http://{server}"), "--", "requests"])
            .current_dir(self.0.path())
            .kill_on_drop(true)
            .output()
            .await
            .context("cannot run wrk; is it installed?")?;
        let (report, complaint) = (output.stdout, String::from_utf8_lossy(&output.stderr));
        let summary = report.trim_ascii().rsplit(|byte| *byte == b'\n').next();
        let run: Run = serde_json::from_slice(summary.unwrap_or_default())
            .with_context(|| format!("wrk gave no summary: {complaint}"))?;
        ensure!(run.broken == 0, "{} socket errors or timeouts", run.broken);
        ensure!(run.responses > 0, "no request was answered");
        Ok(run)
    }
}
