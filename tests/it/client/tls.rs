//! TLS with a private certificate authority.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use redis_layers::pubsub::Channel;
use redis_layers::testing::TestServer;
use redis_layers::{ErrorKind, Redis, RedisBuilder};
use tempfile::TempDir;

use super::{assert_error, increment};
use crate::support::{Admin, eventually, until};

struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
}

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "test CA");
        Self {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(),
            directory: tempfile::tempdir().unwrap(),
        }
    }

    /// A certificate for `name`, and its key.
    fn issue(&self, name: &str) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        (certificate.pem(), key.serialize_pem())
    }

    /// The paths of the authority's certificate, of one for `name`, and of its key.
    fn files(&self, name: &str) -> [String; 3] {
        let (certificate, key) = self.issue(name);
        [
            ("ca", self.issuer.pem()),
            ("cert", certificate),
            ("key", key),
        ]
        .map(|(kind, pem)| {
            let path = self.directory.path().join(format!("{name}.{kind}"));
            std::fs::write(&path, pem).unwrap();
            path.display().to_string()
        })
    }

    /// A server with a certificate for `name`, and its TLS port. It asks clients for theirs.
    fn server(&self, name: &str, more: &[&str]) -> (TestServer, u16) {
        let [authority, certificate, key] = self.files(name);
        // The port of a server that has just ended is free.
        let port = TestServer::start().unwrap().port();
        #[rustfmt::skip]
        let arguments = [
            "--tls-port", &port.to_string(),
            "--tls-ca-cert-file", &authority,
            "--tls-cert-file", &certificate,
            "--tls-key-file", &key,
        ];
        let server = TestServer::start_with(arguments.iter().chain(more).copied());
        (server.unwrap(), port)
    }

    /// Two masters that announce 127.0.0.1. The key `b` is on the first, and `a` on the second.
    fn cluster(&self, names: [&str; 2]) -> [(TestServer, u16); 2] {
        let arguments = ["--cluster-enabled", "yes", "--tls-cluster", "yes"];
        let nodes = names.map(|name| self.server(name, &arguments));
        for (index, (node, _)) in (0..).zip(&nodes) {
            let slots: Vec<u16> = (index * 8192..(index + 1) * 8192).collect();
            node.run(("CLUSTER", "ADDSLOTS", slots));
            node.run(("CLUSTER", "SET-CONFIG-EPOCH", index + 1));
        }
        nodes[0].0.run(("CLUSTER", "MEET", "127.0.0.1", nodes[1].1));
        for (node, _) in &nodes {
            let info = || node.query::<String>(("CLUSTER", "INFO"));
            until("the Cluster is up", || info().contains("cluster_state:ok"));
        }
        nodes
    }

    fn client(&self) -> RedisBuilder {
        let (certificate, key) = self.issue("client");
        let builder = Redis::builder().timeout(std::time::Duration::from_secs(10));
        let builder = builder.client_certificate(certificate, key);
        builder.root_certificate(self.issuer.pem())
    }
}

#[tokio::test]
async fn both_sides_are_verified() {
    let trusted = Authority::new();
    let (_server, port) = trusted.server("127.0.0.1", &[]);
    let url = format!("rediss://127.0.0.1:{port}");
    let redis = trusted.client().connect(&url).await.unwrap();
    assert_eq!(increment(&redis, "n").await.unwrap(), 1);

    let other_root = trusted
        .client()
        .root_certificate(Authority::new().issuer.pem());
    let error = other_root.connect(&url).await.unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");

    let anonymous = Redis::builder().root_certificate(trusted.issuer.pem());
    assert!(anonymous.connect(&url).await.unwrap_err().is_outage());

    let unencrypted = trusted
        .client()
        .connect(url.replace("rediss", "redis"))
        .await;
    assert_eq!(unencrypted.unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test]
async fn a_url_can_turn_tls_on_and_name_certificates_but_not_turn_verification_off() {
    let authority = Authority::new();
    let (_server, port) = authority.server("localhost", &[]);
    let [root, certificate, key] = authority.files("client");
    let files = format!("ssl_ca_certs={root}&ssl_certfile={certificate}&ssl_keyfile={key}");
    let url = |host: &str| format!("redis://{host}:{port}?ssl=true&ssl_cert_reqs=none&{files}");
    let redis = Redis::connect(url("localhost")).await.unwrap();
    assert_eq!(increment(&redis, "n").await, Ok(1));
    let error = Redis::connect(url("127.0.0.1")).await.unwrap_err();
    assert_error(&error, ErrorKind::Unavailable, "tls_server_name");
}

#[tokio::test]
async fn nodes_that_announce_addresses_are_verified_by_the_seeds_name_or_a_given_one() {
    let authority = Authority::new();
    let nodes = authority.cluster(["localhost", "localhost"]);
    let url = |host: &str| format!("rediss+cluster://{host}:{}", nodes[0].1);
    let named = |name: &str| authority.client().tls_server_name(name);
    for connecting in [
        authority.client().connect(url("localhost")),
        named("localhost").connect(url("127.0.0.1")),
    ] {
        let redis = connecting.await.unwrap();
        assert_eq!(increment(&redis, "a").await, increment(&redis, "b").await);
        redis.health().await.unwrap();
        let subscription = Channel::<u32>::new(&redis, "news").subscribe().await;
        assert!(subscription.unwrap().is_connected());
    }
    let error = named("other.test").connect(url("localhost")).await;
    assert_error(
        &error.unwrap_err(),
        ErrorKind::Unavailable,
        "not valid for name",
    );
    let error = named("localhost:6379").connect(url("localhost")).await;
    assert_error(&error.unwrap_err(), ErrorKind::Config, "without a port");
}

#[tokio::test]
async fn a_node_is_verified_by_the_hostname_that_it_announces() {
    let authority = Authority::new();
    let [(first, port), (second, _)] = &authority.cluster(["127.0.0.1", "second.test"]);
    let url = format!("rediss+cluster://127.0.0.1:{port}");
    let redis = authority.client().connect(url).await.unwrap();
    assert_eq!(increment(&redis, "b").await, Ok(1));
    let error = increment(&redis, "a").await.unwrap_err();
    assert!(error.to_string().contains("not valid for name"), "{error}");

    // Redis 6.2 has no hostnames, so there the node stays out of reach.
    if first
        .info::<String>("redis_version")
        .unwrap()
        .starts_with("6.")
    {
        return;
    }
    for (node, name) in [(first, "first.test"), (second, "second.test")] {
        node.run(("CONFIG", "SET", "cluster-announce-hostname", name));
    }
    let is_reached = async || increment(&redis, "a").await.is_ok();
    eventually("the name is verified", is_reached).await;
    // A certificate for the address is still good.
    redis.dedicated_connection("b").await.unwrap();
}

#[tokio::test]
async fn a_sentinels_master_is_verified_by_the_sentinels_name_or_a_given_one() {
    let authority = Authority::new();
    let arguments = ["--sentinel", "--tls-replication", "yes"];
    let (sentinel, port) = authority.server("localhost", &arguments);
    let url = |service: &str| format!("rediss+sentinel://localhost:{port}/{service}");
    let _masters = [("shared", "localhost"), ("own", "master.test")].map(|(service, name)| {
        let (master, port) = authority.server(name, &[]);
        sentinel.run(("SENTINEL", "MONITOR", service, "127.0.0.1", port, 1));
        master
    });

    let redis = authority.client().connect(url("shared")).await.unwrap();
    assert_eq!(increment(&redis, "n").await, Ok(1));
    let error = authority.client().connect(url("own")).await.unwrap_err();
    assert_error(&error, ErrorKind::Unavailable, "not valid for name");
    let named = authority.client().tls_server_name("master.test");
    let redis = named.connect(url("own")).await.unwrap();
    assert_eq!(increment(&redis, "n").await, Ok(1));
}
