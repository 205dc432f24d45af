//! What can be told from a command's arguments: its key, its size and whose it is.

use redis::{Arg, Cmd};

/// What an argument takes on the wire beyond its own bytes, roughly.
const ARGUMENT_OVERHEAD: usize = 8;

/// Senders are hashed into this many lines. Two that share a line wait behind each other.
pub(crate) const LINES: usize = 256;

pub(crate) fn arguments(command: &Cmd) -> impl Iterator<Item = &[u8]> + Clone {
    command.args_iter().map(|argument| match argument {
        Arg::Simple(bytes) => bytes,
        _ => &[],
    })
}

pub(crate) fn size_of(command: &Cmd) -> usize {
    let sizes = arguments(command).map(|argument| argument.len() + ARGUMENT_OVERHEAD);
    sizes.sum()
}

/// The argument that is the first key of most commands.
pub(crate) fn key_of(command: &Cmd) -> Option<&[u8]> {
    let mut arguments = arguments(command);
    let name = arguments.next()?;
    let is_any = |names: &[&str]| (names.iter()).any(|it| name.eq_ignore_ascii_case(it.as_bytes()));
    if is_any(&["EVALSHA", "EVAL", "FCALL"]) {
        arguments.nth(2)
    } else if is_any(&["INFO", "CLUSTER"]) {
        None
    } else {
        arguments.next()
    }
}

/// The line of the layer or service that sends `command`, which the key names before its braces.
/// Other commands, such as `PUBLISH`, get the line of their name.
pub(crate) fn sender_line(command: &Cmd) -> usize {
    let name = key_of(command).and_then(|key| before(b'{', key));
    line(name.or_else(|| arguments(command).next()))
}

/// The line of what the command is about, such as one session or one queue.
pub(crate) fn subject_line(command: &Cmd) -> usize {
    line(key_of(command).map(|key| before(b'}', key).unwrap_or(key)))
}

fn before(end: u8, key: &[u8]) -> Option<&[u8]> {
    Some(&key[..key.iter().position(|&byte| byte == end)?])
}

fn line(name: Option<&[u8]>) -> usize {
    usize::from(crc16::State::<crc16::XMODEM>::calculate(
        name.unwrap_or_default(),
    )) % LINES
}
