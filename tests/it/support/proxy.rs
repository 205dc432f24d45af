//! A loopback proxy that stands for a bad network between a handle and its server.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::Backend;

/// How the proxy treats traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Link {
    #[default]
    Healthy,
    /// Replies arrive this much later.
    Delayed(Duration),
    /// All connections together get this many a second, in each direction.
    Throttled { megabits: u64 },
    /// Replies come at this rate, and commands pass freely.
    Trickling { bytes_a_second: u64 },
    /// Commands run, and their replies wait until the link is set to something else.
    HoldingReplies,
    /// The next reply is lost and its connection closed. Then the link is healthy.
    LosingOneReply,
    /// Nothing passes and nothing closes. A connection that was silenced stays so for good.
    HalfOpen,
    /// Connections are closed, and so are new ones.
    Cut,
}

pub(crate) struct FaultProxy {
    backend: Backend,
    port: u16,
    state: Arc<State>,
    _accepting: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    link: watch::Sender<Link>,
    writes: AtomicU64,
    rewording: Mutex<Option<(&'static str, &'static str)>>,
    /// When each direction has carried what it was given: to the server, and from it.
    free_at: [Mutex<Option<Instant>>; 2],
}

impl State {
    fn reworded(&self, reply: &[u8]) -> Vec<u8> {
        let Some((from, to)) = *self.rewording.lock() else {
            return reply.to_vec();
        };
        // One character for each byte, since replies need not be text.
        let text = String::from_iter(reply.iter().copied().map(char::from));
        text.replace(from, to).chars().map(|it| it as u8).collect()
    }

    /// Waits for as long as `bytes` take on a throttled link.
    async fn carry(&self, direction: usize, bytes: usize) {
        let bytes_a_second = match (*self.link.borrow(), direction) {
            (Link::Throttled { megabits }, _) => megabits * 125_000,
            (Link::Trickling { bytes_a_second }, 1) => bytes_a_second,
            _ => return,
        };
        let arrival = {
            let mut free_at = self.free_at[direction].lock();
            // Timers are late, which must not slow the link further.
            let earliest = Instant::now() - Duration::from_millis(2);
            let start = free_at.map_or(earliest, |free_at| free_at.max(earliest));
            *free_at
                .insert(start + Duration::from_micros(1_000_000 * bytes as u64 / bytes_a_second))
        };
        tokio::time::sleep_until(arrival).await;
    }
}

impl FaultProxy {
    /// In front of a private backend's server.
    pub(crate) async fn to(backend: &Backend) -> Self {
        assert!(!backend.is_cluster(), "a proxy needs a private backend");
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::<State>::default();
        let accepting = accept(listener, backend.server().port(), Arc::clone(&state));
        Self {
            backend: backend.through(format!("redis://127.0.0.1:{port}")),
            port,
            state,
            _accepting: AbortOnDropHandle::new(tokio::spawn(accepting)),
        }
    }

    /// The backend, with handles that connect through the proxy.
    pub(crate) fn backend(&self) -> &Backend {
        &self.backend
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn set(&self, link: Link) {
        self.state.link.send_replace(link);
    }

    /// Replies say `to` in place of `from`, as another host's would.
    pub(crate) fn reword(&self, from: &'static str, to: &'static str) {
        *self.state.rewording.lock() = Some((from, to));
    }

    pub(crate) fn link(&self) -> Link {
        *self.state.link.borrow()
    }

    /// How often clients have sent something other than a PING. A new handle also sends one INFO.
    pub(crate) fn round_trips(&self) -> u64 {
        self.state.writes.load(SeqCst)
    }
}

async fn accept(listener: TcpListener, port: u16, state: Arc<State>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(serve(client, port, Arc::clone(&state)));
    }
}

async fn serve(mut client: TcpStream, port: u16, state: Arc<State>) -> std::io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut link = state.link.subscribe();
    let broken = async {
        let link = link.wait_for(|link| matches!(link, Link::HalfOpen | Link::Cut));
        link.await.map_or(Link::Cut, |link| *link)
    };
    let link = tokio::select! {
        biased;
        link = broken => link,
        ended = relay(&mut client, &mut server, &state) => return ended,
    };
    if link == Link::HalfOpen {
        tokio::io::copy(&mut client, &mut tokio::io::sink()).await?;
    }
    Ok(())
}

/// One read can hold a PING, or its reply, and then what follows it.
fn is_only(message: &[u8], read: &[u8]) -> bool {
    read.chunks(message.len()).all(|chunk| chunk == message)
}

async fn relay(
    client: &mut TcpStream,
    server: &mut TcpStream,
    state: &State,
) -> std::io::Result<()> {
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let (replies, mut pending) = mpsc::unbounded_channel::<(Instant, Vec<u8>)>();
    let commands = async {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            if !is_only(b"*1\r\n$4\r\nPING\r\n", &buffer[..length]) {
                state.writes.fetch_add(1, SeqCst);
            }
            state.carry(0, length).await;
            to_server.write_all(&buffer[..length]).await?;
        }
        Ok(())
    };
    let receiving = async {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            let is_lost = !is_only(b"+PONG\r\n", &buffer[..length])
                && state.link.send_if_modified(|link| {
                    *link == Link::LosingOneReply && std::mem::take(link) != Link::Healthy
                });
            if is_lost {
                break;
            }
            let _ = replies.send((Instant::now(), state.reworded(&buffer[..length])));
        }
        Ok(())
    };
    let delivering = async {
        let mut link = state.link.subscribe();
        while let Some((received_at, reply)) = pending.recv().await {
            let passing = link.wait_for(|link| *link != Link::HoldingReplies);
            let passing = passing.await.map(|link| *link);
            if let Ok(Link::Delayed(delay)) = passing {
                tokio::time::sleep_until(received_at + delay).await;
            }
            let is_trickling = matches!(passing, Ok(Link::Trickling { .. }));
            for piece in reply.chunks(if is_trickling { 32 } else { reply.len() }) {
                state.carry(1, piece.len()).await;
                to_client.write_all(piece).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = commands => ended,
        ended = receiving => ended,
        ended = delivering => ended,
    }
}
