//! The `redis-layers` program.

use std::process::Stdio;
use std::time::Duration;

use redis_layers::cache::Cache;
use redis_layers::leaderboard::Leaderboard;
use redis_layers::lock::Semaphore;
use redis_layers::queue::Queue;
use redis_layers::rate_limit::{Quota, RateLimiter};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::{Admin, Backend, Site, soon};

fn program(backend: &Backend, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_redis-layers"));
    command.env("REDIS_URL", backend.url()).kill_on_drop(true);
    command
        .args(arguments.split(' '))
        .args(["--prefix", backend.prefix()]);
    command
}

/// The exit code, and what went to stdout and then to stderr.
async fn run(backend: &Backend, arguments: &str) -> (i32, String) {
    let output = soon("the program", program(backend, arguments).output())
        .await
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat());
    (output.status.code().unwrap(), text.unwrap())
}

#[tokio::test]
async fn it_prints_tables_and_json_and_never_steers_the_terminal() {
    let backend = Backend::shared();
    let redis = backend.connect().await;
    Leaderboard::new(&redis, "game")
        .add("\u{1b}[2Jada", 5)
        .await
        .unwrap();
    let _ = RateLimiter::new(&redis, "api", Quota::per_day(4))
        .check("ada")
        .await
        .unwrap();
    Cache::new(&redis, "prices", Duration::from_secs(600))
        .set("tea", &450)
        .await
        .unwrap();
    let _permit = Semaphore::new(&redis, "exports", 2)
        .try_acquire("acme")
        .await
        .unwrap();

    for (arguments, expected) in [
        ("status", "Typed cache"),
        (
            "boards game",
            "MEMBER        RANK  SCORE\n\\u{1b}[2Jada     1      5\n",
        ),
        ("limiters api ada", "25%"),
        ("caches prices tea", "Value:\n450"),
        ("caches pages /7 --http", "No entry"),
        ("locks exports --kind semaphore", "acme"),
        ("sessions session ada", "no session"),
    ] {
        let (code, text) = run(&backend, arguments).await;
        assert!(code == 0 && text.contains(expected), "{arguments}: {text}");
    }
    let json: Value = serde_json::from_str(&run(&backend, "--json boards game").await.1).unwrap();
    assert_eq!(json["ranking"][0]["member"], "\u{1b}[2Jada");
}

#[tokio::test]
async fn it_retries_dead_jobs_and_fails_when_it_cannot() {
    let backend = Backend::shared();
    let group = Queue::<u8>::new(&backend.connect().await, "mail").group("senders");
    group.create().await.unwrap();
    let dead = format!(
        "{}:queue1:mail:{{mail}}:group:senders:dead",
        backend.prefix()
    );
    for id in ["1-1", "1-2", "1-3"] {
        backend.run(("ZADD", &dead, 1, id));
        backend.run(("HSET", format!("{dead}:jobs"), id, "10 7 no user17"));
    }
    for (arguments, code, expected) in [
        ("jobs mail senders --state dead", 0, "no user"),
        ("retry mail senders", 2, "<ID>"),
        ("retry mail senders 1-2", 0, "Retried 1 job."),
        ("retry mail senders 1-2", 1, "not dead"),
        ("retry mail typo --all", 1, "no such queue or group"),
        ("retry mail senders --all", 0, "Retried 2 jobs."),
    ] {
        let (exit, text) = run(&backend, arguments).await;
        assert!(
            exit == code && text.contains(expected),
            "{arguments}: {exit} {text}"
        );
    }
    assert_eq!(group.stats().await.unwrap().depth(), 3);
}

#[tokio::test]
async fn it_serves_a_read_only_dashboard_on_loopback() {
    let mut command = program(&Backend::shared(), "serve --port 0");
    let mut server = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let line = soon("its address", lines.next_line())
        .await
        .unwrap()
        .unwrap();
    let (address, query) = line
        .strip_prefix("Open http://")
        .unwrap()
        .split_once('/')
        .unwrap();
    let site = Site::at(address.parse().unwrap());
    assert!(site.address().ip().is_loopback());
    for (call, status) in [
        (site.get("/"), 403),
        (site.get(&format!("/{query}")), 200),
        (
            site.post(&format!("/{query}&action=pause&name=a&group=b")),
            403,
        ),
    ] {
        assert_eq!(call.header("host", "localhost").send().await.status, status);
    }
}

#[tokio::test]
async fn a_wrong_password_is_reported_and_never_shown() {
    let backend = Backend::private();
    let wrong = backend.through(backend.url().replace("//", "//app:hunter2@"));
    let (code, text) = run(&wrong, "status").await;
    assert!(
        code == 1 && text.contains("check the user name and password"),
        "{text}"
    );
    assert!(!text.contains("hunter2") && !run(&wrong, "--help").await.1.contains("hunter2"));
}
