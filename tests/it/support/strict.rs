//! A proxy that makes a real server as strict about scripts as the strictest hosts are.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::ReadHalf;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{Admin, Backend};

/// Goes before every script. It refuses a channel that is not one of the script's keys, and notes
/// undeclared keys and numbers that some servers would write with an exponent.
const GUARD: &str = "
local real, declared = redis, {}
for _, key in ipairs(KEYS) do declared[key] = true end
local function guarded(send, refuse)
  return function(name, ...)
    if name == 'PUBLISH' and not declared[...] then
      return refuse({ err = 'CROSSSLOT the channel is in another slot' })
    end
    local words = { name, ... }
    local refusal = REFUSAL
    if refusal then
      return refuse(refuse == error and refusal or { err = refusal })
    end
    for _, argument in ipairs({ ... }) do
      if type(argument) == 'number' and math.abs(argument) >= 10000
        or type(argument) == 'string' and string.find(argument, '^rl:') and not declared[argument] then
        real.call('SADD', 'violations', name .. ' ' .. argument)
      end
    end
    return send(name, ...)
  end
end
local redis = setmetatable(
  { call = guarded(real.call, error), pcall = guarded(real.pcall, function(it) return it end) },
  { __index = real })
";

const CROSS_SLOT: &str = "return redis.error_reply('CROSSSLOT Keys do not hash to the same slot')";

pub(crate) struct StrictProxy {
    backend: Backend,
    is_sharded: Arc<AtomicBool>,
    _accepting: AbortOnDropHandle<()>,
}

impl StrictProxy {
    /// In front of a private backend's server.
    pub(crate) async fn to(backend: &Backend) -> Self {
        Self::refusing(backend, "false").await
    }

    /// It also refuses a script's command with the text that the Lua `expression` gives, if any.
    /// That can read the command's `words`, and call the `real` Redis.
    pub(crate) async fn refusing(backend: &Backend, expression: &str) -> Self {
        let guard = Arc::<str>::from(GUARD.replace("REFUSAL", expression));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let (port, is_sharded) = (backend.server().port(), Arc::<AtomicBool>::default());
        let setting = Arc::clone(&is_sharded);
        let accepting = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(
                    client,
                    port,
                    Arc::clone(&guard),
                    Arc::clone(&setting),
                ));
            }
        });
        Self {
            backend: backend.through(url),
            is_sharded,
            _accepting: AbortOnDropHandle::new(accepting),
        }
    }

    pub(crate) fn backend(&self) -> &Backend {
        &self.backend
    }

    /// From now on a script whose keys have several hash tags gets `CROSSSLOT`.
    pub(crate) fn shard(&self) {
        self.is_sharded.store(true, SeqCst);
    }

    /// What scripts have done that a strict host would refuse.
    pub(crate) fn violations(backend: &Backend) -> Vec<String> {
        backend.query(("SMEMBERS", "violations"))
    }
}

async fn relay(
    mut client: TcpStream,
    port: u16,
    guard: Arc<str>,
    is_sharded: Arc<AtomicBool>,
) -> Option<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
    client.set_nodelay(true).ok()?;
    server.set_nodelay(true).ok()?;
    let (from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let mut from_client = BufReader::new(from_client);
    let commands = async {
        loop {
            let mut words = read_command(&mut from_client).await?;
            // No hash ever matches a guarded script, so each script is sent whole.
            if words[0] == b"EVAL" {
                let is_refused = is_sharded.load(SeqCst) && mixes_tags(&words);
                let source = if is_refused {
                    CROSS_SLOT.as_bytes()
                } else {
                    &words[1]
                };
                words[1] = [guard.as_bytes(), source].concat();
            }
            to_server
                .write_all(&redis::pack_command(&words))
                .await
                .ok()?;
        }
    };
    tokio::select! {
        ended = commands => ended,
        _ = tokio::io::copy(&mut from_server, &mut to_client) => None,
    }
}

fn mixes_tags(eval: &[Vec<u8>]) -> bool {
    let count: usize = String::from_utf8_lossy(&eval[2]).parse().unwrap();
    let tag = |key: &Vec<u8>| key.split(|byte| b"{}".contains(byte)).nth(1).map(Vec::from);
    eval[3..3 + count]
        .iter()
        .any(|key| tag(key) != tag(&eval[3]))
}

async fn read_command(client: &mut BufReader<ReadHalf<'_>>) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    for _ in 0..read_length(client).await? {
        let mut word = vec![0; read_length(client).await? + 2];
        client.read_exact(&mut word).await.ok()?;
        word.truncate(word.len() - 2);
        words.push(word);
    }
    Some(words)
}

async fn read_length(client: &mut BufReader<ReadHalf<'_>>) -> Option<usize> {
    let mut line = String::new();
    client.read_line(&mut line).await.ok()?;
    line.get(1..)?.trim().parse().ok()
}
