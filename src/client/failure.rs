//! Turns the redis crate's errors into ours.

use std::error::Error as _;
use std::fmt::Display;
use std::time::Duration;

use redis::{RedisError, ServerError};

use crate::error::{Error, ErrorKind};

const NO_ROOM: &str = "max number of clients";

/// Redis repeats the arguments of a command that it does not know, after these words.
const BEFORE_ARGUMENTS: &str = ", with args beginning with";

const NO_SUCH_DATABASE: &[&str] = &["out of range", "invalid db index", "not allowed"];

/// How a script learns that a Cluster's slot is moving, or has no master.
const SLOT_IN_FLUX: &[&str] = &[
    "non local key",
    "cluster is down",
    "rehashing of the slot",
    "slot not served",
];

/// How Redis 7.0, and later ones and Valkey, tell a script of a missing permission.
const DENIED_IN_SCRIPT: &[&str] = &[
    "The user executing the script can't",
    "ACL failure in script",
];

/// What twemproxy answers for a server behind it that has failed.
const LOST_BY_PROXY: &[&str] = &[
    "Broken pipe",
    "Connection refused",
    "Connection reset by peer",
    "Connection timed out",
    "Host is down",
    "No route to host",
];

/// Refusals with the code `ERR` that come before a command does anything.
const NEVER_BEGUN: &[&str] = &[
    NO_ROOM,
    "Connection refused",
    "no such key",
    "syntax error",
    "unknown command",
    "value is not",
    "wrong number of arguments",
];

const BAD_COMMAND: &[&str] = &[
    "crossslot",
    "invalid",
    "no such key",
    "not allowed",
    "requires the key",
    "syntax error",
    "too many arguments",
    "unknown",
    "value is not",
    "wrong number of arguments",
];

pub(super) fn timed_out(server: &str, limit: Duration) -> Error {
    Error::new(
        ErrorKind::TimedOut,
        format!("Redis at {server} did not answer within {limit:?}; the operation may have run"),
    )
}

pub(super) fn disconnected(server: &str, cause: RedisError) -> Error {
    Error::caused_by(
        ErrorKind::Unavailable,
        format_args!("the connection to Redis at {server} broke; the operation may have run"),
        cause,
    )
    .with_may_have_run(true)
}

/// The redis crate drops the code of a refused `SELECT`, and calls any refusal of `AUTH` a failed
/// authentication. Only the text tells a busy server from a wrong URL.
fn says(cause: &impl Display, phrases: &[&str]) -> bool {
    let text = cause.to_string().to_ascii_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Whether the server refused the credentials, or their absence.
pub(super) fn is_denied(cause: &RedisError) -> bool {
    const PASSING: &[&str] = &["BUSY", "LOADING", "MASTERDOWN", "TRYAGAIN"];
    match cause.code() {
        Some("NOAUTH" | "WRONGPASS" | "NOPERM") => true,
        Some(code) if PASSING.contains(&code) => false,
        _ if cause.kind() == redis::ErrorKind::AuthenticationFailed => !says(cause, &[NO_ROOM]),
        _ => says(cause, &["authentication required", "no permissions"]),
    }
}

/// Whether the server accepted the connection, and closed it without a word.
pub(super) fn is_hang_up(cause: &RedisError) -> bool {
    cause.is_connection_dropped() && says(cause, &["broken pipe", "reset", "end of file"])
}

/// Whether the server's certificate is good, but for another name.
pub(super) fn is_wrong_name(cause: &RedisError) -> bool {
    says(cause, &["not valid for name", "notvalidforname"])
}

/// Whether the server lacks the command, in the words of Redis or of a proxy.
pub(super) fn is_unknown_command(cause: &impl Display) -> bool {
    says(
        cause,
        &[
            "unknown command",
            "unsupported",
            "not supported",
            "not available",
        ],
    )
}

/// Only what no later attempt can mend is `Config`, since workers stop at that.
pub(super) fn cannot_connect(server: &str, cause: RedisError) -> Error {
    use ErrorKind::{Config, Unavailable};
    use redis::ErrorKind::{InvalidClientConfig, RESP3NotSupported};

    let is_refusal = cause.code().is_some();
    let (kind, advice) = if is_denied(&cause) {
        (Config, "check the user name and password")
    } else if cause.kind() == RESP3NotSupported
        || cause.code() == Some("NOPROTO")
        || is_refusal && says(&cause, &["hello"])
    {
        (Config, "subscriptions need RESP3")
    } else if is_refusal && (is_unknown_command(&cause) || says(&cause, NO_SUCH_DATABASE))
        || cause.kind() == InvalidClientConfig && !says(&cause, &["no address found"])
    {
        (Config, "check the URL")
    } else if is_refusal {
        (Unavailable, "it cannot serve at the moment")
    } else if is_wrong_name(&cause) {
        (Unavailable, "see `RedisBuilder::tls_server_name`")
    } else if is_hang_up(&cause) {
        (
            Unavailable,
            "it hung up; check whether it needs rediss://, or is a proxy that takes no user name or database",
        )
    } else {
        (Unavailable, "check that it runs and the URL")
    };
    let message = format!("cannot connect to Redis at {server} ({advice})");
    match cause.to_string().split_once(BEFORE_ARGUMENTS) {
        Some((text, _arguments)) => Error::caused_by(kind, message, text),
        None => Error::caused_by(kind, message, cause),
    }
}

/// The error code of a refusal. Redis 6.2 wraps those that arise inside a script in `ERR`.
pub(super) fn code_of(refusal: &ServerError) -> &str {
    let details = refusal.details().unwrap_or_default();
    match refusal.code() {
        "ERR" if details.contains("-READONLY") => "READONLY",
        "ERR" if details.contains("-OOM") => "OOM",
        "ERR" if details.contains("-MISCONF") => "MISCONF",
        "ERR" if DENIED_IN_SCRIPT.iter().any(|text| details.contains(text)) => "NOPERM",
        // A script that met a moving slot midway. It has begun, so it must not be sent again.
        "ERR" if SLOT_IN_FLUX.iter().any(|text| details.contains(text)) => "CLUSTERDOWN",
        code => code,
    }
}

/// Whether the code says that the server takes no writes at the moment.
pub(super) fn refuses_writes(refusal: &ServerError) -> bool {
    matches!(
        code_of(refusal),
        "READONLY" | "OOM" | "MISCONF" | "NOREPLICAS"
    )
}

pub(super) fn is_lost_by_proxy(refusal: &ServerError) -> bool {
    match (refusal.code(), refusal.details().unwrap_or_default()) {
        // Envoy's errors have no code, so their first word passes for one.
        ("no", "upstream host") | ("upstream", "failure") => true,
        (_, details) => LOST_BY_PROXY.contains(&details),
    }
}

/// Whether the server blames what was sent or is stored, which no later attempt changes.
///
/// Hosts have words of their own for being full or over a plan, so any other refusal may pass.
fn is_about_the_command(refusal: &ServerError) -> bool {
    let details = refusal.details().unwrap_or_default();
    match refusal.code() {
        // Dragonfly checks its memory at each command of a script.
        "ERR" if says(&details, &["out of memory"]) => false,
        "ERR" => {
            is_from_script(details) || says(&details, BAD_COMMAND) || is_unknown_command(&details)
        }
        code => matches!(
            code,
            "BUSYGROUP" | "CROSSSLOT" | "EXECABORT" | "NOGROUP" | "NOSCRIPT" | "WRONGTYPE"
        ),
    }
}

fn is_from_script(details: &str) -> bool {
    details.contains("user_script") || details.contains("running script")
}

/// For a command of the application's own, whose errors are too many to know.
pub(super) fn refused_to_application(refusal: ServerError) -> Error {
    classified(refusal, true)
}

pub(super) fn refused(refusal: ServerError) -> Error {
    let is_final = is_about_the_command(&refusal);
    classified(refusal, is_final)
}

fn classified(refusal: ServerError, is_final: bool) -> Error {
    let unavailable = (ErrorKind::Unavailable, "Redis cannot serve at the moment");
    let details = refusal.details().unwrap_or_default();
    let (kind, message) = match code_of(&refusal) {
        _ if refuses_writes(&refusal) || is_lost_by_proxy(&refusal) => unavailable,
        "LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" | "UNBLOCKED" => unavailable,
        "ERR" if details.starts_with(NO_ROOM) => unavailable,
        // The connection was let in when it opened, so its token has expired since.
        "NOAUTH" => (ErrorKind::Unavailable, "the login to Redis has expired"),
        "NOPERM" => (ErrorKind::Config, "the Redis user lacks a permission"),
        "MOVED" | "ASK" => (
            ErrorKind::Config,
            "this Redis is a Cluster; connect with a redis+cluster:// URL",
        ),
        _ if is_final => (ErrorKind::Redis, "Redis refused a command"),
        _ => unavailable,
    };
    let may_have_run = !came_before_any_write(&refusal);
    let cause = match details.split_once(BEFORE_ARGUMENTS) {
        Some((text, _)) => redis::make_extension_error(refusal.code().into(), Some(text.into())),
        None => RedisError::from(refusal),
    };
    Error::caused_by(kind, message, cause).with_may_have_run(may_have_run)
}

/// False where it is not known: Redis keeps what a script wrote before it failed.
fn came_before_any_write(refusal: &ServerError) -> bool {
    let details = refusal.details().unwrap_or_default();
    // Once a script has written, Redis lets it go on writing whatever state the server is in.
    if refuses_writes(refusal) {
        return true;
    }
    if is_from_script(details) {
        return false;
    }
    match refusal.code() {
        "ERR" => NEVER_BEGUN.iter().any(|text| details.starts_with(text)),
        "ASK" | "BUSY" | "BUSYGROUP" | "CLUSTERDOWN" | "CROSSSLOT" | "EXECABORT" | "LOADING"
        | "MASTERDOWN" | "MOVED" | "NOAUTH" | "NOGROUP" | "NOPERM" | "NOSCRIPT" | "TRYAGAIN"
        | "UNBLOCKED" | "WRONGTYPE" => true,
        _ => false,
    }
}

/// The code with which Redis refused, such as `NOGROUP`, if that is what `error` reports.
pub(crate) fn refusal_code(error: &Error) -> Option<&str> {
    error.source()?.downcast_ref::<RedisError>()?.code()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error_for(reply: &str) -> Error {
        match redis::parse_redis_value(format!("-{reply}\r\n").as_bytes()) {
            Ok(redis::Value::ServerError(refusal)) => refused(refusal),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn the_arguments_of_an_unknown_command_are_not_repeated() {
        let error = error_for("ERR unknown command 'SPUBLISH', with args beginning with: 'secret'");
        let printed = format!("{error} {:?}", error.source());
        assert!(printed.contains("SPUBLISH") && !printed.contains("secret"));
        assert_eq!(refusal_code(&error), Some("ERR"));
    }

    #[test]
    fn only_a_refusal_before_any_write_is_known_not_to_have_run() {
        use ErrorKind::{Config, Redis, Unavailable};

        let in_6_2 =
            |text| format!("ERR Error running script (call to f_1): @user_script:1: {text}");
        let in_7 = |text| format!("{text} script: 1, on @user_script:1.");
        #[rustfmt::skip]
        let cases = [
            (in_6_2("@user_script: 1: -OOM command not allowed"), Unavailable, false),
            (in_6_2("@user_script: 1: -READONLY You can't write"), Unavailable, false),
            (in_6_2("Lua script attempted to access a non local key in a cluster node"), Unavailable, true),
            (in_6_2("WRONGTYPE Operation against a key"), Redis, true),
            (in_7("NOREPLICAS Not enough good replicas to write."), Unavailable, false),
            (in_7("WRONGTYPE Operation against a key"), Redis, true),
            (in_7("ERR Script attempted to access a slot not served"), Unavailable, true),
            (in_7("ERR Script attempted to execute a command while the cluster is down"), Unavailable, true),
            ("CLUSTERDOWN The cluster is down".to_owned(), Unavailable, false),
            ("WRONGTYPE Operation against a key".to_owned(), Redis, false),
            ("NOPERM No permissions to access a key".to_owned(), Config, false),
            ("NOAUTH Authentication required.".to_owned(), Unavailable, false),
            ("ERR unknown command 'XADD'".to_owned(), Redis, false),
            ("ERR Connection timed out".to_owned(), Unavailable, true),
            ("upstream failure".to_owned(), Unavailable, true),
            ("ERR max requests limit exceeded. Limit: 500000".to_owned(), Unavailable, true),
            ("QUOTA something new".to_owned(), Unavailable, true),
            ("ERR Out of memory".to_owned(), Unavailable, true),
            (in_6_2("-ERR Out of memory"), Unavailable, true),
            ("ERR Command is not available: 'WAIT'".to_owned(), Redis, true),
            (in_7("ERR The user executing the script can't run this command or subcommand"), Config, true),
            (in_7("ERR ACL failure in script: User shop has no permissions"), Config, true),
        ];
        for (reply, kind, may_have_run) in cases {
            let error = error_for(&reply);
            assert_eq!(
                (error.kind(), error.may_have_run()),
                (kind, may_have_run),
                "{reply}"
            );
        }
    }
}
