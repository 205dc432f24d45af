//! The application's own commands on the handle's pool.

use redis::AsyncCommands;
use redis_layers::{Error, ErrorKind};

use super::increment;
use crate::support::{Backend, TestCluster, eventually};

async fn commands_pipelines_and_scripts_run(backend: Backend) {
    let redis = backend.connect().await;
    let mut connection = redis.connection();

    let mut pipeline = redis::pipe();
    for key in ["a", "b", "c", "a"] {
        pipeline.incr(key, 2);
    }
    let counts: Vec<u64> = pipeline.query_async(&mut connection).await.unwrap();
    assert_eq!(counts, [2, 2, 2, 4]);

    let mut transaction = redis::pipe();
    transaction.atomic().set("{t}1", 7).ignore().incr("{t}1", 1);
    let (count,): (u64,) = transaction.query_async(&mut connection).await.unwrap();
    assert_eq!(count, 8);

    let script = redis::Script::new("return redis.call('GET', KEYS[1])");
    for (key, expected) in [("a", 4), ("b", 2), ("c", 2)] {
        let value: redis::RedisResult<u64> = script.key(key).invoke_async(&mut connection).await;
        assert_eq!(value.unwrap(), expected);
    }

    let wrong_type = connection.lpush::<_, _, u64>("a", 1).await.unwrap_err();
    assert_eq!(wrong_type.code(), Some("WRONGTYPE"));
    assert_eq!(increment(&redis, "a").await.unwrap(), 5);
}

#[tokio::test]
async fn on_one_server() {
    commands_pipelines_and_scripts_run(Backend::private().patient()).await;
}

#[tokio::test]
async fn on_a_cluster() {
    commands_pipelines_and_scripts_run(TestCluster::start().backend().patient()).await;
}

#[tokio::test]
async fn blocking_commands_get_their_own_connection() {
    let backend = Backend::private().patient();
    let redis = backend.connect().await;
    let mut shared = redis.connection();
    let refusal = shared.blpop::<_, ()>("list", 0.0).await.unwrap_err();
    assert!(refusal.to_string().contains("dedicated_connection"));
    for words in [&["client", "reply", "skip"], &["UNSUBSCRIBE", "a", "b"]] {
        let sent = redis::Cmd::new().arg(words).exec_async(&mut shared).await;
        assert!(
            sent.unwrap_err()
                .to_string()
                .contains("dedicated_connection")
        );
    }

    let mut own = redis.dedicated_connection("list").await.unwrap();
    let (popped, pushed) = tokio::join!(
        own.blpop::<_, (String, String)>("list", 0.0),
        shared.lpush::<_, _, u64>("list", "job"),
    );
    assert_eq!((popped.unwrap().1.as_str(), pushed.unwrap()), ("job", 1));
}

#[tokio::test]
async fn own_commands_get_keys_under_the_prefix_and_the_crates_errors() {
    let backend = Backend::private().patient();
    let redis = backend
        .builder()
        .prefix("shop")
        .connect(backend.url())
        .await
        .unwrap();
    let (mut connection, key) = (redis.connection(), redis.key("views"));
    let () = connection.set(&key, "a secret").await.unwrap();
    assert_eq!(key, "shop:app:views");

    let summary = |failed: redis::RedisResult<u64>| {
        let error = Error::from(failed.unwrap_err());
        assert!(!error.to_string().contains("secret"), "{error}");
        (error.kind(), error.may_have_run())
    };
    assert_eq!(
        summary(connection.lpush(&key, 1).await),
        (ErrorKind::Redis, false)
    );
    assert_eq!(
        summary(connection.get(&key).await),
        (ErrorKind::Codec, true)
    );
    assert_eq!(
        summary(connection.blpop(&key, 0.0).await),
        (ErrorKind::Config, false)
    );
    let mut pipeline = redis::pipe();
    pipeline.incr(redis.key("count"), 1).lpush(&key, 1);
    assert_eq!(
        summary(pipeline.query_async(&mut connection).await),
        (ErrorKind::Redis, true)
    );

    backend.server().kill();
    eventually("nothing is sent any more", async || {
        summary(redis.connection().get(&key).await) == (ErrorKind::Unavailable, false)
    })
    .await;
}
