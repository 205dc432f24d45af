//! What can be left out of the key, and options that could never take effect.

use redis_layers::ErrorKind;

use super::rig::{Rig, layer};
use crate::support::Backend;

#[tokio::test]
async fn the_host_can_be_ignored() {
    let rig = Rig::with(|layer| layer.ignore_host(true)).await;
    rig.a.ask("/a | host: 10.0.0.1:81").await;
    assert!(rig.b.hits("/a | host: 10.0.0.2:82").await);
    rig.b.ask("POST /b | > location: http://10.0.0.3/a").await;
    assert!(!rig.a.hits("/a").await);
}

#[tokio::test]
async fn an_ignored_parameter_is_known_when_it_is_encoded() {
    let rig = Rig::with(|layer| layer.ignore_query_params(["seen[]"])).await;
    rig.a.ask("/?seen%5B%5D=1").await;
    assert!(rig.b.hits("/").await);
}

#[tokio::test]
async fn an_option_that_can_never_take_effect_is_an_error() {
    let layer = layer(&Backend::shared().connect().await);
    let ignoring = |name| layer.clone().ignore_query_params([name]).validate();
    let names = ["", "*_id", "a,b&c", "?ref", "ref=1", " ref"];
    let errors = names
        .map(|name| ignoring(name).unwrap_err())
        .into_iter()
        .chain([
            layer
                .clone()
                .omit_header("Set-Cookie")
                .validate()
                .unwrap_err(),
            layer
                .clone()
                .ignore_outer_session_use(true)
                .validate()
                .unwrap_err(),
            layer.clone().for_grpc([""; 0]).validate().unwrap_err(),
            layer
                .clone()
                .for_grpc(["/a.B/C"])
                .max_request_size(4)
                .validate()
                .unwrap_err(),
        ]);
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::Config);
    }
    assert!(
        ["*", "utm_*", "a[]"]
            .iter()
            .all(|name| ignoring(name).is_ok())
    );
}

#[tokio::test]
async fn a_header_that_cannot_be_ignored_is_an_error_at_start_up_and_on_use() {
    for name in ["Cookie", "authorization", "x-forwarded-host", "*-id", "a b"] {
        let rig = Rig::with(|layer| layer.ignore_headers([name])).await;
        assert_eq!(rig.a.ask("/").await.status, 500, "{name}");
        let layer = layer(&rig.backend.connect().await).ignore_headers([name]);
        assert_eq!(layer.validate().unwrap_err().kind(), ErrorKind::Config);
    }
}
