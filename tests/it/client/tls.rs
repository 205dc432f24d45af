//! TLS with a private certificate authority.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use redis_layers::testing::TestServer;
use redis_layers::{ErrorKind, Redis};

use super::increment;

fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "test CA");
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

#[tokio::test]
async fn both_sides_are_verified() {
    let trusted = authority();
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let certificate = params.signed_by(&key, &trusted).unwrap().pem();

    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str, pem: &str| {
        let path = directory.path().join(name);
        std::fs::write(&path, pem).unwrap();
        path.display().to_string()
    };
    // The port of a server that has just ended is free.
    let port = TestServer::start().unwrap().port().to_string();
    #[rustfmt::skip]
    let _server = TestServer::start_with([
        "--tls-port", &port,
        "--tls-ca-cert-file", &file("ca", &trusted.pem()),
        "--tls-cert-file", &file("cert", &certificate),
        "--tls-key-file", &file("key", &key.serialize_pem()),
    ])
    .unwrap();
    let url = format!("rediss://127.0.0.1:{port}");
    let identified = Redis::builder().client_certificate(certificate, key.serialize_pem());

    let right = identified.clone().root_certificate(trusted.pem());
    let redis = right.clone().connect(&url).await.unwrap();
    assert_eq!(increment(&redis, "n").await.unwrap(), 1);

    let other_root = identified.root_certificate(authority().pem());
    let error = other_root.connect(&url).await.unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");

    let anonymous = Redis::builder().root_certificate(trusted.pem());
    assert!(anonymous.connect(&url).await.is_err());

    let unencrypted = right.connect(url.replace("rediss", "redis")).await;
    assert_eq!(unencrypted.unwrap_err().kind(), ErrorKind::Config);
}
