//! A key means the same to a layer as to a locker or a semaphore, and a secret stays out of Redis.

use axum::Router;
use axum::routing::get;
use redis_layers::Key;
use redis_layers::lock::{ConcurrencyLayer, LockLayer, Semaphore};

use super::*;
use crate::support::Site;

const UUID: &str = "67E55044-10B1-426F-9247-BB680E5FE0C8";
const SECRET: &str = "sk_live_51HqLyjWDarjtT1zdp7dc";

fn routes() -> Router {
    let endless = async || {
        axum::body::Body::from_stream(futures_util::stream::pending::<Result<bytes::Bytes>>())
    };
    Router::new()
        .route("/{id}", get("done"))
        .route("/{id}/stream", get(endless))
}

/// With `id` in the path and in a header.
async fn status(site: &Site, id: &str) -> u16 {
    let call = site.get(&format!("/{id}")).header("id", id);
    call.header("x-api-key", id).send().await.status.as_u16()
}

#[tokio::test]
async fn a_locker_and_a_semaphore_agree_with_their_layers_on_any_spelling() {
    for key in [Key::path_param("id"), Key::header("id")] {
        let backend = Backend::shared();
        let (here, there) = (backend.connect().await, backend.connect().await);
        let locked =
            Site::axum(routes().route_layer(LockLayer::new(&here, NAME, key.clone()))).await;
        let limited =
            Site::axum(routes().route_layer(ConcurrencyLayer::new(&here, NAME, 1, key))).await;
        let (locker, semaphore) = (Locker::new(&there, NAME), Semaphore::new(&there, NAME, 1));
        for id in ["7", "000123", "+49301234", UUID] {
            let guard = locker.try_lock(id).await.unwrap();
            let permit = semaphore.try_acquire(id).await.unwrap();
            assert_eq!(
                (status(&locked, id).await, status(&limited, id).await),
                (409, 429),
                "{id}"
            );
            guard.release().await.unwrap();
            permit.release().await.unwrap();
            assert_eq!(backend.keys(), [""; 0]);

            let path = format!("/{id}/stream");
            let stream = locked.get(&path).header("id", id).stream().await;
            let other = limited.get(&path).header("id", id).stream().await;
            assert_eq!(kind(locker.try_lock(id).await), ErrorKind::Busy);
            assert_eq!(
                kind(locker.lock_all([id], Duration::ZERO).await),
                ErrorKind::Busy
            );
            assert_eq!(kind(semaphore.try_acquire(id).await), ErrorKind::Busy);
            assert_eq!(locker.status(id).await.unwrap().holder_count(), 1);
            assert_eq!(semaphore.in_use(id).await.unwrap(), 1);
            drop((stream, other));
            until_no_keys(&backend).await;
        }
    }
}

#[tokio::test]
async fn a_locker_agrees_with_a_layer_that_hashes_its_key_or_has_a_fallback() {
    for key in [
        Key::path_param("id").hashed(),
        Key::header("other").or(Key::path_param("id")),
    ] {
        let redis = Backend::shared().connect().await;
        let site = Site::axum(routes().route_layer(LockLayer::new(&redis, NAME, key))).await;
        let _guard = Locker::new(&redis, NAME).try_lock("007").await.unwrap();
        assert_eq!(
            (status(&site, "7").await, status(&site, "8").await),
            (409, 200)
        );
    }
}

#[tokio::test]
async fn one_caller_never_waits_for_its_own_other_spelling() {
    let locker = replica(&Backend::shared()).await;
    let all = locker
        .lock_all(["007", "7", "+7"], Duration::ZERO)
        .await
        .unwrap();
    assert!(all.fence("007").is_some() && all.fence("007") == all.fence("7"));
    all.release().await.unwrap();
    let owner = locker.owner();
    let first = owner.try_lock("007").await.unwrap();
    assert_eq!(owner.try_lock("7").await.unwrap().fence(), first.fence());
}

#[tokio::test]
async fn the_first_name_is_renewed_during_the_wait_for_the_second() {
    let backend = Backend::shared();
    let locker = replica(&backend).await;
    let holder = locker.try_lock("7").await.unwrap();
    let waiter = spawn_waiter(&locker.lease(SHORT_LEASE), "007");
    until_waiting(&backend, "7", 1).await;
    let ends = || backend.query::<i64>(("PTTL", redis_key(&backend, "007")));
    let mut least = ends();
    eventually("the first name is renewed", async || {
        let left = ends();
        least = least.min(left);
        left > least
    })
    .await;
    holder.release().await.unwrap();
    waiter.await.unwrap().unwrap().release().await.unwrap();
    assert_eq!(backend.keys(), [""; 0]);
}

#[tokio::test]
async fn a_secret_stays_out_of_redis_and_still_excludes_who_holds_it_in_clear() {
    let backend = Backend::shared();
    let (here, there) = (backend.connect().await, backend.connect().await);
    let key = || Key::header("x-api-key");
    let layers = (
        ConcurrencyLayer::new(&here, NAME, 1, key()),
        LockLayer::new(&here, NAME, key()),
    );
    let site = Site::axum(routes().route_layer(layers)).await;

    let stream = site
        .get("/7/stream")
        .header("x-api-key", SECRET)
        .stream()
        .await;
    assert_eq!(backend.keys().len(), 2);
    assert!(!backend.keys().concat().contains(SECRET));
    assert_eq!(
        kind(Locker::new(&here, NAME).try_lock(SECRET).await),
        ErrorKind::Busy
    );
    drop(stream);
    until_no_keys(&backend).await;

    let guard = Locker::new(&there, NAME).try_lock(SECRET).await.unwrap();
    assert_eq!(status(&site, SECRET).await, 409);
    guard.release().await.unwrap();
    let permit = Semaphore::new(&there, NAME, 1)
        .try_acquire(SECRET)
        .await
        .unwrap();
    assert_eq!(status(&site, SECRET).await, 429);
    permit.release().await.unwrap();
    until_no_keys(&backend).await;
    assert_eq!(status(&site, SECRET).await, 200);
}
