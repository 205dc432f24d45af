//! The release has no long connections, but shares their sessions.

use std::time::Duration;

use axum::Router;
use axum::routing::post;
use tokio::sync::mpsc;

use crate::support::{PATIENCE, Server, send};

#[tokio::test]
async fn the_release_opens_a_session_that_is_kept_alive_and_its_logout_is_noticed() {
    let server = Server::start().await;
    let redis = current::Redis::builder().timeout(PATIENCE);
    let layer = current::SessionLayer::new(&redis.connect(server.url()).await.unwrap());
    let (sender, mut sessions) = mpsc::unbounded_channel();
    let connect = async move |session: current::Session| {
        session.sign_in("ada").await.unwrap();
        sender.send((session.keep_alive(), session)).unwrap();
    };
    let current = Router::new().route("/", post(connect));
    let current = current.layer(layer.renewal_interval(Duration::ZERO));

    let redis = release::Redis::builder().timeout(PATIENCE);
    let layer = release::SessionLayer::new(&redis.connect(server.url()).await.unwrap());
    let log_out = async |session: release::Session| {
        let user = session.user().await.unwrap().unwrap();
        session.destroy().await.map(|()| user)
    };
    let release = Router::new().route("/", post(log_out)).layer(layer);

    let response = send(&current, "POST /", &[]).await;
    let line = response.headers()["set-cookie"].to_str().unwrap();
    let cookie = [("cookie", line.split(';').next().unwrap())];
    let (ended, session) = sessions.recv().await.unwrap();
    let ended = tokio::spawn(ended);
    assert!(session.renew().await.unwrap());

    assert_eq!(send(&release, "POST /", &cookie).await.body(), "ada");
    tokio::time::timeout(PATIENCE, ended)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(session.user().await.unwrap(), None);
}
