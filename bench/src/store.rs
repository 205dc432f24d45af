//! The Redis server of one scenario, and what it says about itself.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use redis::aio::{ConnectionManager, MultiplexedConnection};
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncCommands, AsyncConnectionConfig, Client, ConnectionInfo, InfoDict, IntoConnectionInfo,
};
use redis_layers::testing::TestServer;

use crate::apps::Side;

const DELAY: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub enum Link {
    Loopback,
    /// Replies take a millisecond longer.
    Delayed,
}

pub struct Store {
    server: TestServer,
    port: u16,
    admin: MultiplexedConnection,
}

/// Totals since the server started.
pub struct Usage {
    pub cpu_us: f64,
    reads: f64,
    pub writes: f64,
    pub memory: f64,
}

impl Usage {
    /// Reads from sockets, less that of `INFO` itself. Commands that arrive together share one.
    pub fn reads_since(&self, before: &Self) -> f64 {
        self.reads - before.reads - 1.0
    }
}

impl Store {
    pub async fn start(link: Link) -> Result<Self> {
        let server = TestServer::start()?;
        let port = match link {
            Link::Loopback => server.port(),
            Link::Delayed => start_delaying_proxy(server.port())?,
        };
        let admin = patient_connection(&server.url()).await?;
        Ok(Self {
            server,
            port,
            admin,
        })
    }

    /// Each side has a database of its own, so that its keys can be told apart.
    pub fn url(&self, side: Side) -> String {
        format!("redis://127.0.0.1:{}/{}", self.port, side as u8)
    }

    pub async fn info(&self, field: &str) -> Result<String> {
        let info = self.all_info().await?;
        info.get(field).context("INFO lacks a field")
    }

    pub async fn usage(&self) -> Result<Usage> {
        let info = self.all_info().await?;
        let number = |field| info.get::<f64>(field).context("INFO lacks a field");
        Ok(Usage {
            cpu_us: (number("used_cpu_user")? + number("used_cpu_sys")?) * 1e6,
            reads: number("total_reads_processed")?,
            writes: number("rdb_changes_since_last_save")?,
            memory: number("used_memory")?,
        })
    }

    pub async fn flush(&self, side: Side) -> Result<()> {
        let mut database = self.database(side).await?;
        Ok(redis::cmd("FLUSHDB").exec_async(&mut database).await?)
    }

    /// The `MEMORY USAGE` of all the side's keys together.
    pub async fn bytes(&self, side: Side) -> Result<f64> {
        let mut database = self.database(side).await?;
        let mut total = 0.0;
        let keys: Vec<Vec<u8>> = database.keys("*").await?;
        for keys in keys.chunks(1_000) {
            let mut usages = redis::pipe();
            for key in keys {
                usages.cmd("MEMORY").arg("USAGE").arg(key);
            }
            let sizes: Vec<Option<f64>> = usages.query_async(&mut database).await?;
            total += sizes.iter().flatten().sum::<f64>();
        }
        Ok(total)
    }

    async fn all_info(&self) -> Result<InfoDict> {
        let mut admin = self.admin.clone();
        Ok(redis::cmd("INFO").query_async(&mut admin).await?)
    }

    async fn database(&self, side: Side) -> Result<MultiplexedConnection> {
        patient_connection(&format!("{}/{}", self.server.url(), side as u8)).await
    }
}

/// The peers' connections get `TCP_NODELAY`, as ours have.
pub fn connection_info(url: &str) -> Result<ConnectionInfo> {
    let tcp = TcpSettings::default().set_nodelay(true);
    Ok(url.into_connection_info()?.set_tcp_settings(tcp))
}

pub async fn connection_manager(url: &str) -> Result<ConnectionManager> {
    Ok(ConnectionManager::new(Client::open(connection_info(url)?)?).await?)
}

/// A connection without a response timeout, for commands that block.
pub async fn patient_connection(url: &str) -> Result<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let client = Client::open(connection_info(url)?)?;
    let connecting = client.get_multiplexed_async_connection_with_config(&config);
    Ok(connecting.await?)
}

/// Runs on threads, because tokio's timer rounds up to whole milliseconds.
fn start_delaying_proxy(server_port: u16) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (client, _) = listener.accept()?;
            let server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?;
            forward(client.try_clone()?, server.try_clone()?, Duration::ZERO)?;
            forward(server, client, DELAY)?;
        }
    });
    Ok(port)
}

fn forward(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, chunks) = mpsc::sync_channel(1024);
    thread::spawn(move || {
        let mut buffer = [0; 16 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let chunk = (Instant::now() + delay, buffer[..length].to_vec());
            if sender.send(chunk).is_err() {
                break;
            }
        }
    });
    thread::spawn(move || {
        for (due, bytes) in chunks {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)?;
        }
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
