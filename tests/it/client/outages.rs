//! The deadline, the breaker and what is left behind.

use futures_util::FutureExt;
use redis_layers::ErrorKind;

use super::increment;
use crate::support::{Admin, Backend, FaultProxy, Log, eventually, join_all, until};

#[tokio::test]
async fn a_frozen_server_costs_one_deadline_and_one_log_line() {
    let log = Log::capture();
    let backend = Backend::private();
    let redis = backend.connect().await;
    backend.server().freeze();

    let error = redis.health().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    for _ in 0..1000 {
        let refused = increment(&redis, "n").now_or_never();
        let refusal = refused.expect("an answer without waiting").unwrap_err();
        assert_eq!(
            redis_layers::Error::from(refusal).kind(),
            ErrorKind::Unavailable
        );
    }

    backend.server().thaw();
    eventually("it recovers", async || redis.health().await.is_ok()).await;
    assert_eq!(backend.query::<Option<u64>>(("GET", "n")), None);
    assert_eq!(log.count("WARN"), 1);
    assert!(log.count("answers again") >= 1);
}

#[tokio::test]
async fn an_idle_connection_that_the_server_closed_fails_no_command() {
    let backend = Backend::private().patient();
    let redis = backend.connect().await;
    increment(&redis, "n").await.unwrap();
    backend.run(("CONFIG", "SET", "timeout", 1));
    // Blocks, so that the runtime has not yet seen the end of the stream.
    until("the server hangs up", || {
        backend.info("connected_clients") == Some(1)
    });
    assert_eq!(increment(&redis, "n").await.unwrap(), 2);
}

#[tokio::test]
async fn concurrent_commands_share_writes_and_keep_their_replies() {
    let proxy = FaultProxy::to(&Backend::private().patient()).await;
    let redis = proxy.backend().connect().await;
    let echoes = (0..500).map(async |number: u32| {
        let mut echo = redis::cmd("ECHO");
        let echoed = echo.arg(number).query_async(&mut redis.connection()).await;
        assert_eq!(echoed, Ok(number));
    });
    join_all(echoes).await;
    assert!(proxy.round_trips() < 50, "{}", proxy.round_trips());
}

#[tokio::test]
async fn no_task_or_connection_outlives_a_handle_in_an_outage_or_out_of_one() {
    let tasks = || {
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks()
    };
    let backend = Backend::private();
    for is_frozen in [false, true] {
        let builder = backend.builder().pool_size(3);
        let redis = builder.connect(backend.url()).await.unwrap();
        let is_open = async || backend.info("connected_clients") == Some(4);
        eventually("the pool is open", is_open).await;
        if is_frozen {
            backend.server().freeze();
            assert!(redis.health().await.unwrap_err().is_outage());
        }
        drop(redis);
        eventually("its tasks end", async || tasks() == 0).await;
        backend.server().thaw();
        let is_closed = async || backend.info("connected_clients") == Some(1);
        eventually("its connections close", is_closed).await;
    }
}
