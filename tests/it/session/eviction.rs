//! A server that evicts keys.

use redis_layers::session::{Session, SessionLayer};
use redis_layers::{ErrorKind, OnFailure};

use super::rig::*;
use crate::support::{Admin, Backend, Log};

#[tokio::test]
async fn such_a_server_is_refused_unless_it_is_accepted() {
    let log = Log::capture();
    let policy = ["--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru"];
    let backend = Backend::private_with(&policy).patient();
    let accepting = backend
        .builder()
        .accept_eviction(true)
        .connect(backend.url());
    let accepting = SessionLayer::new(&accepting.await.unwrap());
    let cookie = sign_in(&accepting, "", "ann").await;

    for on_failure in [OnFailure::Refuse, OnFailure::Allow] {
        let layer = SessionLayer::new(&backend.connect().await).on_failure(on_failure);
        for reply in [
            visit(&layer, &cookie, async |it: &Session| it.user().await)
                .await
                .1,
            visit(&layer, "", async |it: &Session| it.sign_in("bob").await)
                .await
                .1,
            put(&layer, "", "a", 1).await,
        ] {
            assert_eq!((reply.status.as_u16(), reply.cookie()), (500, None));
        }
    }
    assert!(log.count("accept_eviction(true)") >= 2);
    assert_eq!(accepting.sessions().revoke_all("ann").await.unwrap(), 1);
}

#[tokio::test]
async fn a_revocation_or_a_list_notices_a_new_policy_at_once() {
    let backend = Backend::private_with(&["--maxmemory", "100mb"]).patient();
    let layer = SessionLayer::new(&backend.connect().await);
    let (sessions, cookie) = (layer.sessions(), sign_in(&layer, "", "ann").await);
    let set_policy = |policy| backend.run(("CONFIG", "SET", "maxmemory-policy", policy));

    set_policy("volatile-lru");
    let refused = sessions.list("ann").await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Config);
    set_policy("noeviction");
    assert_eq!(sessions.list("ann").await.unwrap().len(), 1);

    set_policy("volatile-lru");
    let refused = sessions.revoke_all("ann").await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Config);
    set_policy("noeviction");
    assert_eq!(sessions.revoke_all("ann").await.unwrap(), 0);
    assert_eq!(user(&layer, &cookie).await, None);
}
