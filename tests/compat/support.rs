//! A server for each test, and ways to run the same code with both versions.

use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, Response};
use current::testing::TestServer;
use redis::{FromRedisValue, ToRedisArgs};
use tower::ServiceExt;

const RELEASES_MANUAL: &str = include_str!("../../target/compat/release/docs/operations.md");

pub const HOUR: Duration = Duration::from_secs(3600);
pub const PATIENCE: Duration = Duration::from_secs(20);

/// Sizes that the working tree stores and reads in different ways.
pub const SIZES: [usize; 3] = [10, 40_000, 300_000];

/// Evaluates `$make` with each version as `layers`, and with a new handle of that version.
/// Both have only the permissions that the release's manual asks for.
macro_rules! each_version {
    ($server:expr, |$redis:ident| $make:expr) => {
        (
            {
                use super::first as layers;
                let $redis = layers::Redis::builder().timeout(crate::support::PATIENCE);
                let $redis = $redis
                    .connect($server.url_for(module_path!()))
                    .await
                    .unwrap();
                $make
            },
            {
                use super::second as layers;
                let $redis = layers::Redis::builder().timeout(crate::support::PATIENCE);
                let $redis = $redis
                    .connect($server.url_for(module_path!()))
                    .await
                    .unwrap();
                $make
            },
        )
    };
}

pub struct Server {
    process: TestServer,
    is_cluster: bool,
}

impl Server {
    /// With `TEST_TOPOLOGY=cluster`, a Cluster of one master.
    pub async fn start() -> Self {
        let is_cluster = std::env::var("TEST_TOPOLOGY").is_ok_and(|it| it == "cluster");
        let arguments = ["--cluster-enabled", if is_cluster { "yes" } else { "no" }];
        let process = TestServer::start_with(arguments).unwrap();
        let server = Self {
            process,
            is_cluster,
        };
        if is_cluster {
            server.run::<()>(("CLUSTER", "ADDSLOTS", Vec::from_iter(0..16384_u16)));
            let state = || server.run::<String>(("CLUSTER", "INFO"));
            until("the Cluster is up", async || state().contains("state:ok")).await;
        }
        server
    }

    pub fn url(&self) -> String {
        let scheme = if self.is_cluster { "+cluster" } else { "" };
        format!("redis{scheme}://127.0.0.1:{}", self.process.port())
    }

    /// The URL of a user with the release's ACL for the pattern that `module` tests.
    pub fn url_for(&self, module: &str) -> String {
        let pattern = module.split("::").nth(2).unwrap().replace('_', "-");
        let is_needed = |row: &&str| {
            row.starts_with("| every handle |") || row.contains(&format!("`{pattern}`"))
        };
        let words =
            (RELEASES_MANUAL.lines().filter(is_needed)).flat_map(|row| row.split([' ', '`']));
        let commands = Vec::from_iter(words.filter(|word| word.starts_with('+')));
        let scope = [
            "on",
            ">secret",
            "~rl:*",
            "&rl:*",
            "+cluster|slots",
            "+asking",
        ];
        self.run::<()>(("ACL", "SETUSER", &pattern, &scope, commands));
        self.url().replace("//", &format!("//{pattern}:secret@"))
    }

    pub fn run<T: FromRedisValue>(&self, command: impl ToRedisArgs) -> T {
        let client = redis::Client::open(self.process.url()).unwrap();
        let mut connection = client.get_connection().unwrap();
        let reply = redis::Cmd::new().arg(command).query(&mut connection);
        reply.unwrap()
    }

    pub fn keys(&self) -> Vec<Vec<u8>> {
        self.run(("KEYS", "*"))
    }

    /// Whether `read` was answered without a look at any key.
    pub async fn is_spared_by(&self, read: impl Future) -> bool {
        let lookups = || {
            let stats: String = self.run(("INFO", "stats"));
            let counters = stats.lines().filter(|line| line.starts_with("keyspace_"));
            counters.collect::<String>()
        };
        let before = lookups();
        read.await;
        lookups() == before
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let waited = tokio::time::timeout(PATIENCE, waiting).await;
    waited.unwrap_or_else(|_| panic!("waited in vain until {what}"));
}

/// Text in which a shifted or missing part shows.
pub fn text(size: usize) -> String {
    let digits = (size..).flat_map(|number| number.to_string().into_bytes());
    digits.take(size).map(char::from).collect()
}

/// `line` is a method and a path.
pub async fn send(app: &Router, line: &str, headers: &[(&str, &str)]) -> Response<String> {
    let (method, path) = line.split_once(' ').unwrap();
    let mut request = Request::builder().method(method).uri(path);
    for (name, value) in [("host", "shop.example")].iter().chain(headers) {
        request = request.header(*name, *value);
    }
    let response = app.clone().oneshot(request.body(Body::empty()).unwrap());
    let response = tokio::time::timeout(PATIENCE, response).await;
    let (head, body) = response.expect("no response").unwrap().into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap();
    Response::from_parts(head, String::from_utf8(body.into()).unwrap())
}
