use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::client::connection::address::Address;

fn addresses(servers: &[ConnectionInfo]) -> Vec<(String, u16)> {
    let addresses = servers.iter().filter_map(Address::of);
    addresses.map(|at| (at.host, at.port)).collect()
}

#[test]
fn a_cluster_url_gives_every_seed_the_credentials() {
    let url = " Redis+Cluster://app:p%40ss@one:7000, [::1]:7001,three/ ";
    let Ok((Endpoint::Cluster(seeds), _)) = Endpoint::parse(url) else {
        panic!("not a cluster");
    };
    let expected = [("one", 7000), ("::1", 7001), ("three", 6379)];
    assert_eq!(addresses(&seeds), expected.map(|(h, p)| (h.to_owned(), p)));
    for seed in seeds {
        assert_eq!(seed.redis_settings().username(), Some("app"));
        assert_eq!(seed.redis_settings().password(), Some("p@ss"));
    }
}

#[test]
fn a_sentinel_url_keeps_the_two_passwords_apart() {
    let url = "redis+sentinel://:data@one,two:5000/main/3?sentinel_password=watch";
    let Ok((
        Endpoint::Sentinel {
            sentinels,
            service,
            master,
        },
        _,
    )) = Endpoint::parse(url)
    else {
        panic!("not a sentinel");
    };
    let expected = [("one", 26379), ("two", 5000)];
    assert_eq!(
        addresses(&sentinels),
        expected.map(|(h, p)| (h.to_owned(), p))
    );
    assert_eq!(sentinels[0].redis_settings().password(), Some("watch"));
    assert_eq!(service, "main");
    assert_eq!((master.password(), master.db()), (Some("data"), 3));
}

#[test]
fn a_bad_url_is_refused_without_being_repeated() {
    for url in [
        "",
        "hunter2",
        "http://:hunter2@host",
        "redis://:hunter2@host:port",
        "redis://:hunter2@host/one",
        "redis://:hunter2@host?ssl_cert_reqs=required",
        "redis://:hunter2@host?SSL_CERT_REQS=CERT_REQUIRED&ssl=false",
        "redis://:hunter2@host?ssl_check_hostname=true",
        "redis://:hunter2@host?skip_verify=false",
        "redis+cluster://:hunter2@",
        "redis+sentinel://:hunter2@host",
        "redis://:hunter2@host?password=other",
        "redis://user:1?hunter2=x@host",
        "redis://user:1#hunter2@host",
        "redis://user:1/hunter2@host",
        "redis://host?password=a&hunter2",
        "redis://host:6380,password=hunter2,ssl=True",
        "redis://host?sentinel_password=hunter2",
        "redis://host?ssl=hunter2",
        "redis://host?ssl",
        "redis://host/1?db=2",
        "redis://host?db=1&db=2",
        "redis://host?protocol=4",
        "rediss://host?ssl=false",
        "redis+sentinel://host#hunter2/main",
        "unix:///run/redis.sock?ssl=true",
    ] {
        let Err(error) = Endpoint::parse(url) else {
            panic!("{url} was accepted");
        };
        assert_eq!(error.kind(), ErrorKind::Config, "{url}");
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{url}");
    }
}

fn single(url: &str) -> ConnectionInfo {
    match Endpoint::parse(url) {
        Ok((Endpoint::Single(server), _)) => server,
        Ok(_) => panic!("{url} is not one server"),
        Err(error) => panic!("{url}: {error}"),
    }
}

fn summary(server: &ConnectionInfo) -> impl PartialEq + std::fmt::Debug {
    let login = server.redis_settings();
    (
        server.addr(),
        login.db(),
        login.username(),
        login.password(),
    )
}

#[test]
fn a_url_that_the_redis_crate_reads_in_full_means_the_same_here() {
    for url in [
        "redis://host",
        "REDIS://host:7000/3/",
        "valkey://app:p%40ss+:x@[::1]:7000//2",
        "redis://:p@ss@host?protocol=resp3",
        "redis://host/1?db=1&ssl=false&family=0&socket_timeout=5&decode_responses=True",
        "redis://host?",
        "redis://host#insecure",
        "unix:///run/my%20redis.sock",
        "unix:/run/redis.sock?db=2",
        "redis+unix://localhost/run/redis.sock?user=app&pass=a+b%2B",
        #[cfg(feature = "tls")]
        "rediss://:pass@host:6380/0?ssl_cert_reqs=none",
        #[cfg(feature = "tls")]
        "rediss://host/#insecure",
    ] {
        let expected = url.into_connection_info().unwrap();
        assert_eq!(summary(&single(url)), summary(&expected), "{url}");
    }
}

#[test]
fn options_mean_what_the_plain_form_does() {
    for (url, plain) in [
        ("redis://host?db=1", "redis://host/1"),
        ("redis://host/?Database=%201", "redis://host/1"),
        ("redis://host?db=&password=", "redis://host"),
        ("redis://app@host?password=a+b", "redis://app:a+b@host"),
        ("redis://host?username=app&password=x", "redis://app:x@host"),
        (
            "unix://app:x@/r.sock?db=1",
            "unix:///r.sock?user=app&pass=x&db=1",
        ),
        ("unix:///r.sock?password=x", "unix:///r.sock?pass=x"),
        #[cfg(feature = "tls")]
        ("redis://host:6380?SSL=True", "rediss://host:6380"),
    ] {
        let expected = plain.into_connection_info().unwrap();
        assert_eq!(summary(&single(url)), summary(&expected), "{url}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn an_escaped_password_arrives_whole_from_either_place(password in "\\PC{1,12}") {
        let escaped = percent_encoding::utf8_percent_encode(&password, percent_encoding::NON_ALPHANUMERIC);
        for url in [format!("redis://:{escaped}@host"), format!("redis://host?password={escaped}")] {
            let server = single(&url);
            prop_assert_eq!(server.redis_settings().password(), Some(password.as_str()));
        }
    }

    #[test]
    fn no_error_repeats_a_password_that_was_not_escaped(
        scheme in "redis(\\+cluster|\\+sentinel|\\+unix)?",
        password in "[0-9/?#&=:,%]{0,4}hunter2[/?#&=:,%]{0,3}",
    ) {
        if let Err(error) = Endpoint::parse(&format!("{scheme}://user:{password}@host/0")) {
            prop_assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }
}
