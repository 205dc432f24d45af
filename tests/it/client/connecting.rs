//! URLs, credentials, options and the application's own pool.

use std::time::Duration;

use bb8_redis::RedisConnectionManager;
use redis_layers::testing::TestServer;
use redis_layers::{ErrorKind, Redis};

use super::{assert_error, increment};
use crate::support::{Admin, Backend, Log, eventually, try_join_all};

#[tokio::test]
async fn a_wrong_url_names_its_fault() {
    for (url, text) in [
        ("127.0.0.1:6379", "starts with redis://"),
        ("http://:hunter2@127.0.0.1", "starts with redis://"),
        ("redis://:hunter2@127.0.0.1:port", "not valid"),
        (
            "redis://:hunter2@127.0.0.1:1?ssl_cert_reqs=required",
            "use rediss://",
        ),
        ("redis+sentinel://:hunter2@127.0.0.1:1", "names its master"),
        (
            "redis://127.0.0.1:1?dbb=1",
            "`dbb` in the Redis URL is unknown",
        ),
        ("redis://127.0.0.1:1/1?db=2", "two different databases"),
        ("redis://127.0.0.1:1,127.0.0.1:2", "redis+cluster://"),
        ("redis://127.0.0.1:1?ssl_ca_certs=ca.pem", "not encrypted"),
    ] {
        let error = Redis::connect(url).await.unwrap_err();
        assert_error(&error, ErrorKind::Config, text);
    }
}

#[tokio::test]
async fn a_closed_port_gives_the_cause() {
    let server = TestServer::start().unwrap();
    server.kill();
    let port = server.port();
    for url in [
        format!("redis://:hunter2@127.0.0.1:{port}"),
        format!("redis+cluster://127.0.0.1:{port}"),
        format!("redis+sentinel://127.0.0.1:{port}/main"),
    ] {
        let error = Redis::connect(url).await.unwrap_err();
        assert_error(&error, ErrorKind::Unavailable, "refused");
    }
}

#[tokio::test]
async fn a_wrong_or_missing_password_gives_the_cause() {
    let server = TestServer::start_with(["--requirepass", "p@ss word"]).unwrap();
    let url = |credentials: &str| format!("redis://{credentials}127.0.0.1:{}", server.port());
    for credentials in ["", ":hunter2@", "nobody:hunter2@"] {
        let error = Redis::connect(url(credentials)).await.unwrap_err();
        assert_error(&error, ErrorKind::Config, "password");
    }
    let redis = Redis::connect(url(":p%40ss%20word@")).await.unwrap();
    assert_eq!(increment(&redis, "n").await.unwrap(), 1);
}

#[tokio::test]
async fn wrong_options_are_named() {
    let backend = Backend::shared();
    for (builder, text) in [
        (Redis::builder().prefix("a{b}"), "prefix"),
        (Redis::builder().timeout(Duration::ZERO), "timeout"),
        (Redis::builder().timeout(Duration::MAX), "timeout"),
        (Redis::builder().pool_size(0), "pool size"),
    ] {
        let error = builder.connect(backend.url()).await.unwrap_err();
        assert_error(&error, ErrorKind::Config, text);
    }
}

#[tokio::test]
async fn a_database_number_is_used() {
    let backend = Backend::private().patient();
    let in_database = |number: u8| backend.through(format!("{}/{number}", backend.url()));
    let redis = in_database(3).connect().await;
    increment(&redis, "n").await.unwrap();
    assert!(backend.info::<String>("db3").is_some());
    assert!(backend.info::<String>("db0").is_none());
    let error = Redis::connect(in_database(99).url()).await.unwrap_err();
    assert_error(&error, ErrorKind::Config, "out of range");
}

#[tokio::test]
async fn the_options_of_a_url_are_obeyed_or_logged() {
    let log = Log::capture();
    let backend = Backend::private().patient();
    backend.run(("ACL", "SETUSER", "app", "on", ">p&ss", "~*", "+@all"));
    let options = "db=2&username=app&password=p%26ss&client_name=shop&socket_timeout=5";
    let url = format!("{}?{options}", backend.url());
    let redis = backend.through(url).connect().await;
    let mut own = redis.dedicated_connection("n").await.unwrap();
    let client = redis::cmd("CLIENT").arg("INFO").query_async(&mut own).await;
    let client: String = client.unwrap();
    for field in [" db=2 ", " user=app ", " name=shop "] {
        assert!(client.contains(field), "{client}");
    }
    assert_eq!(
        log.count("`socket_timeout` in the Redis URL has no effect"),
        1
    );
}

#[tokio::test]
async fn a_user_without_a_password_is_not_taken_for_the_default_user() {
    let backend = Backend::private().patient();
    backend.run(("ACL", "SETUSER", "app", "on", "nopass", "+@all"));
    let url = |user: &str| backend.url().replace("//", &format!("//{user}@"));
    let redis = backend.through(url("app")).connect().await;
    let mut whoami = redis::cmd("ACL");
    let user = whoami
        .arg("WHOAMI")
        .query_async(&mut redis.connection())
        .await;
    assert_eq!(user, Ok("app".to_owned()));
    let error = Redis::connect(url("hunter2")).await.unwrap_err();
    assert_error(&error, ErrorKind::Config, "user name and password");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn connections_send_tcp_keepalives() {
    let backend = Backend::private().patient();
    let redis = backend.connect().await;
    let mut info = redis::cmd("CLIENT");
    let client = info.arg("INFO").query_async(&mut redis.connection()).await;
    let client: String = client.unwrap();
    let port = client.split([' ', ':']).nth(2).unwrap().parse::<u16>();
    let ends = format!(
        ":{:04X} 0100007F:{:04X}",
        port.unwrap(),
        backend.server().port()
    );
    eventually("the keepalive timer runs", async || {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let socket = sockets.lines().find(|line| line.contains(&ends));
        let timer = socket.and_then(|line| line.split_whitespace().nth(5));
        timer.is_some_and(|timer| timer.starts_with("02:"))
    })
    .await;
}

#[tokio::test]
async fn a_unix_socket_works() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("redis.sock").display().to_string();
    let backend = Backend::private_with(&["--unixsocket", &socket]).patient();
    let redis = backend.through(format!("unix://{socket}")).connect().await;
    increment(&redis, "n").await.unwrap();
    assert_eq!(backend.query::<u64>(("GET", "n")), 1);
}

#[tokio::test]
async fn a_lazy_handle_starts_before_its_server() {
    let server = TestServer::start().unwrap();
    server.kill();
    let redis = Redis::builder().connect_lazy(server.url()).unwrap();
    assert!(redis.health().await.unwrap_err().is_outage());
    server.restart().unwrap();
    eventually("it connects", async || redis.health().await.is_ok()).await;
}

#[tokio::test]
async fn the_applications_pool_needs_no_checkout_and_recovers() {
    let backend = Backend::private().patient();
    let manager = RedisConnectionManager::new(backend.url()).unwrap();
    let pool = bb8::Pool::builder().max_size(1).build(manager).await;
    let pool = pool.unwrap();
    let redis = backend.builder().with_pool(pool.clone()).unwrap();
    let _exhausted = pool.get().await.unwrap();

    increment(&redis, "n").await.unwrap();
    let pings = backend.calls("ping");
    let counts = try_join_all((0..200).map(|_| increment(&redis, "n"))).await;
    assert_eq!(counts.unwrap().into_iter().max(), Some(201));
    assert!(backend.calls("ping") - pings < 10);

    backend.server().restart().unwrap();
    let is_back = async || increment(&redis, "n").await.is_ok();
    eventually("it reconnects", is_back).await;
}

#[tokio::test]
async fn an_evicting_server_is_reported() {
    let safe = Backend::private_with(&["--maxmemory", "100mb"]).patient();
    assert!(!safe.connect().await.health().await.unwrap().may_evict());

    safe.run(("CONFIG", "SET", "maxmemory-policy", "volatile-lru"));
    let redis = safe.connect().await;
    assert!(redis.health().await.unwrap().may_evict());
}

#[test]
fn a_test_server_ends_when_dropped_and_reports_why_it_cannot_start() {
    let server = TestServer::start().unwrap();
    let port = server.port();
    let directory = server.query::<(String, String)>(("CONFIG", "GET", "dir")).1;
    server.freeze();
    drop(server);
    assert!(std::net::TcpListener::bind(("127.0.0.1", port)).is_ok());
    assert!(!std::path::Path::new(&directory).exists());

    let error = TestServer::start_with(["--no-such-option", "1"]).unwrap_err();
    assert_error(&error, ErrorKind::Config, "no-such-option");
}

#[tokio::test]
async fn connections_are_named_where_the_server_allows_it() {
    let backend = Backend::private();
    let names = || {
        let clients: String = backend.query(("CLIENT", "LIST"));
        clients.matches(" name=redis-layers:rl ").count()
    };
    let redis = backend.connect().await;
    assert!(names() >= 1);
    drop(redis);
    eventually("the connections close", async || names() == 0).await;

    backend.run((
        "ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all", "-client",
    ));
    let url = backend.url().replace("//", "//app:secret@");
    let redis = backend.through(url).connect().await;
    redis.health().await.unwrap();
    assert_eq!(names(), 0);
}
