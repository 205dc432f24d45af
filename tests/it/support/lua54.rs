//! A proxy that runs a real server's scripts on real Lua 5.4, as Dragonfly does.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use super::Backend;

/// It is locked for every command that does not block, which makes scripts atomic.
struct Interpreter {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    sources: HashMap<Vec<u8>, Vec<u8>>,
}

impl Backend {
    /// This private backend behind the proxy, which lasts as long as the process.
    pub(crate) fn on_lua54(&self) -> Self {
        let mut lua = Command::new("lua5.4");
        lua.arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/it/support/lua54.lua"
        ));
        let lua = lua.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut lua = lua.expect("lua5.4, which `scripts/dev test` installs");
        let interpreter = Arc::new(Mutex::new(Interpreter {
            input: lua.stdin.take().unwrap(),
            output: BufReader::new(lua.stdout.take().unwrap()),
            sources: HashMap::new(),
        }));
        let (listener, port) = (
            TcpListener::bind("127.0.0.1:0").unwrap(),
            self.server().port(),
        );
        let url = format!("redis://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let interpreter = Arc::clone(&interpreter);
                thread::spawn(move || serve(client, port, &interpreter));
            }
            lua.wait()
        });
        self.through(url)
    }
}

fn serve(mut client: TcpStream, port: u16, interpreter: &Mutex<Interpreter>) -> io::Result<()> {
    let mut server = BufReader::new(TcpStream::connect(("127.0.0.1", port))?);
    let mut commands = BufReader::new(client.try_clone()?);
    client.set_nodelay(true)?;
    loop {
        let command = read_value(&mut commands)?;
        let words: Vec<Vec<u8>> =
            redis::from_redis_value(redis::parse_redis_value(&command).unwrap()).unwrap();
        let blocks = words
            .iter()
            .any(|word| matches!(&word[..], b"BLOCK" | b"BLPOP"));
        let reply = match &words[0][..] {
            b"HELLO" => return pass_through(&command, commands, server.into_inner()),
            b"EVAL" | b"EVALSHA" => interpreter.lock().run(words, &mut server)?,
            _ if blocks => wait_for_reply(&command, &mut server, &client)?,
            _ => {
                let _alone = interpreter.lock();
                exchange(&command, &mut server)?
            }
        };
        client.write_all(&reply)?;
    }
}

impl Interpreter {
    fn run(
        &mut self,
        mut words: Vec<Vec<u8>>,
        server: &mut BufReader<TcpStream>,
    ) -> io::Result<Vec<u8>> {
        if words[0] == b"EVAL" {
            let script = redis::Script::new(str::from_utf8(&words[1]).unwrap());
            self.sources
                .insert(script.get_hash().into(), words[1].clone());
        } else if let Some(source) = self.sources.get(&words[1]) {
            words[1].clone_from(source);
        } else {
            return Ok(b"-NOSCRIPT No matching script.\r\n".to_vec());
        }
        self.input.write_all(&redis::pack_command(&words))?;
        loop {
            let mut head = String::new();
            self.output.read_line(&mut head)?;
            let mut bytes = vec![0; head[1..].trim().parse().unwrap()];
            self.output.read_exact(&mut bytes)?;
            if head.starts_with('R') {
                return Ok(bytes);
            }
            // The script must end before the next begins, even if its client has gone.
            let reply = exchange(&bytes, server).unwrap_or_else(|_| b"-ERR gone\r\n".to_vec());
            self.input.write_all(&reply)?;
        }
    }
}

fn exchange(command: &[u8], server: &mut BufReader<TcpStream>) -> io::Result<Vec<u8>> {
    server.get_mut().write_all(command)?;
    read_value(server)
}

/// A client that hangs up must end its blocking command, which would otherwise take a job.
fn wait_for_reply(
    command: &[u8],
    server: &mut BufReader<TcpStream>,
    client: &TcpStream,
) -> io::Result<Vec<u8>> {
    let (client, upstream) = (client.try_clone()?, server.get_ref().try_clone()?);
    thread::spawn(move || {
        matches!(client.peek(&mut [0]), Ok(1)) || upstream.shutdown(Shutdown::Both).is_ok()
    });
    exchange(command, server)
}

/// A subscriber sends no scripts.
fn pass_through(
    hello: &[u8],
    mut commands: BufReader<TcpStream>,
    mut server: TcpStream,
) -> io::Result<()> {
    let (mut replies, mut client) = (server.try_clone()?, commands.get_ref().try_clone()?);
    thread::spawn(move || io::copy(&mut replies, &mut client));
    server.write_all(hello)?;
    let _ = io::copy(&mut commands, &mut server);
    server.shutdown(Shutdown::Both)
}

/// The bytes of one RESP2 value.
fn read_value(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let (mut bytes, mut left) = (Vec::new(), 1);
    while left > 0 {
        let start = bytes.len();
        if from.read_until(b'\n', &mut bytes)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let length = String::from_utf8_lossy(&bytes[start + 1..])
            .trim()
            .parse::<u64>();
        match (bytes[start], length) {
            (b'*', Ok(length)) => left += length,
            (b'$', Ok(length)) => drop(from.take(length + 2).read_to_end(&mut bytes)?),
            _ => {}
        }
        left -= 1;
    }
    Ok(bytes)
}
