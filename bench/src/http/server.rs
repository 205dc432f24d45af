//! The server under test. Each is a process of its own, so that its CPU time and memory are its own.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use axum::{Json, routing::get};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpSocket;
use tokio::process::{Child, Command};

use super::client::{Client, Request};
use crate::apps::{self, App};

/// Totals since the server started.
#[derive(Serialize, Deserialize)]
pub struct Stats {
    pub handler_runs: u64,
    pub cpu_us: f64,
    pub resident_bytes: f64,
}

pub struct Server {
    pub address: SocketAddr,
    pub process: Child,
}

impl Server {
    pub async fn start(app: &App) -> Result<Self> {
        Self::start_as(Command::new(std::env::current_exe()?), app).await
    }

    /// `command` runs this program.
    pub async fn start_as(mut command: Command, app: &App) -> Result<Self> {
        let mut process = command
            .args(["--serve", &serde_json::to_string(app)?])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let output = process.stdout.take().context("the server has no output")?;
        let line = BufReader::new(output).lines().next_line().await?;
        let address = line.context("the server did not start")?.parse()?;
        Ok(Self { address, process })
    }

    pub async fn stats(&self) -> Result<Stats> {
        let mut client = Client::connect(self.address).await?;
        let response = client.send(&Request::get("/stats")).await?;
        Ok(serde_json::from_slice(response.body())?)
    }
}

/// Prints its address, and serves until its parent has gone.
pub async fn serve(app: App) -> Result<()> {
    let router = app.router().await?.route("/stats", get(stats));
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let listener = socket.listen(1024)?;
    println!("{}", listener.local_addr()?);
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, router.into_make_service()).into_future());
    tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await?;
    Ok(())
}

async fn stats() -> Json<Stats> {
    Json(Stats {
        handler_runs: apps::handler_runs(),
        cpu_us: cpu_time::ProcessTime::now().as_duration().as_secs_f64() * 1e6,
        resident_bytes: memory_stats::memory_stats().map_or(f64::NAN, |m| m.physical_mem as f64),
    })
}
