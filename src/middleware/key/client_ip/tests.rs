use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn key(finder: &ClientIp, peer: &str, lines: &[&str]) -> String {
    let mut request = http::Request::builder().extension(PeerAddr(peer.parse().unwrap()));
    for line in lines {
        request = request.header(&finder.header, *line);
    }
    let (parts, ()) = request.body(()).unwrap().into_parts();
    finder.group(finder.resolve(&parts).unwrap()).to_string()
}

fn behind_proxies(header: &str) -> ClientIp {
    let finder = ClientIp::new().trust_networks([" 10.0.0.0/8", ""]).unwrap();
    finder.header(header).unwrap()
}

#[test]
fn addresses_are_read_as_proxies_write_them() {
    let (list, forwarded) = (
        behind_proxies("X-Forwarded-For"),
        behind_proxies("Forwarded"),
    );
    let (v4, v6) = ("203.0.113.7", "2001:db8::/64");
    for (finder, lines, expected) in [
        (&list, &["203.0.113.7:51234"][..], v4),
        (&list, &["1.1.1.1,203.0.113.7 ,, 10.0.0.2"], v4),
        (&list, &["1.1.1.1", "::ffff:203.0.113.7", "10.0.0.2"], v4),
        (&list, &["[2001:DB8::1]:443"], v6),
        (&list, &["2001:db8:0:0:ffff::2%eth0"], v6),
        (&list, &["1.1.1.1, unknown"], "10.0.0.1"),
        (&list, &[], "10.0.0.1"),
        (&forwarded, &["proto=https; For=\"203.0.113.7:_port\""], v4),
        (&forwarded, &["for=\"[2001:db8::1]:443\";by=10.0.0.9"], v6),
        (&forwarded, &["for=1.1.1.1, for=_hidden"], "10.0.0.1"),
    ] {
        assert_eq!(key(finder, "[::ffff:10.0.0.1]:1", lines), expected);
    }
}

#[test]
fn only_trusted_peers_are_believed() {
    let lines = ["1.1.1.1, 2.2.2.2, 3.3.3.3"];
    let seen_by = |finder: ClientIp| key(&finder, "192.0.2.1:1", &lines);
    assert_eq!(seen_by(ClientIp::new()), "192.0.2.1");
    assert_eq!(seen_by(behind_proxies("x-forwarded-for")), "192.0.2.1");
    assert_eq!(seen_by(ClientIp::new().trust_hops(2)), "2.2.2.2");
}

#[test]
fn a_peer_without_an_address_is_trusted_only_as_a_hop() {
    let request = http::Request::builder().header("x-forwarded-for", "1.1.1.1, 2.2.2.2");
    let (parts, ()) = request.body(()).unwrap().into_parts();
    let by_hops = ClientIp::new().trust_hops(1);
    assert_eq!(by_hops.resolve(&parts), Some([2, 2, 2, 2].into()));
    assert_eq!(behind_proxies("x-forwarded-for").resolve(&parts), None);
}

#[test]
fn a_quoted_host_cannot_pass_for_an_address() {
    for line in [
        r#"for=192.0.2.9;host="a,for=1.1.1.1""#,
        r#"host="a;for=1.1.1.1;";for=192.0.2.9"#,
        r#"for=192.0.2.9;host="a;for=1.1.1.1;\";for=1.1.1.1;\\""#,
    ] {
        let finder = behind_proxies("forwarded");
        assert_eq!(key(&finder, "10.0.0.1:1", &[line]), "192.0.2.9");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn nothing_a_client_sends_changes_its_key(sent in "([ -~]|for=|\"|10[.]0[.]0[.]3|, ){0,20}") {
        for (header, appended) in [("x-forwarded-for", "192.0.2.9"), ("forwarded", "for=192.0.2.9")] {
            let line = format!("{sent}, {appended}");
            prop_assert_eq!(key(&behind_proxies(header), "10.0.0.1:1", &[&line]), "192.0.2.9");
        }
    }
}

#[test]
fn a_mapped_network_is_its_ipv4_network() {
    let trusting = |network| ClientIp::new().trust_networks([network]);
    for network in ["::ffff:10.0.0.0/104", "::FFFF:a00:0/104", "::ffff:10.0.0.1"] {
        let finder = trusting(network).unwrap();
        for peer in ["10.0.0.1:1", "[::ffff:10.0.0.1]:1"] {
            assert_eq!(key(&finder, peer, &["1.1.1.1"]), "1.1.1.1");
        }
        assert_eq!(key(&finder, "11.0.0.1:1", &["1.1.1.1"]), "11.0.0.1");
    }
    let error = trusting("::ffff:10.0.0.0/8").unwrap_err();
    assert_eq!(error.kind(), crate::ErrorKind::Config);
}

#[test]
fn the_port_from_cloudfront_is_no_part_of_the_address() {
    let finder = behind_proxies("CloudFront-Viewer-Address")
        .ipv6_prefix(128)
        .unwrap();
    for (address, expected) in [
        ("2001:db8::a:b:c:d", "2001:db8::a:b:c:d/128"),
        ("2001:db8:0:0:a:b:c:d", "2001:db8::a:b:c:d/128"),
        ("[2001:db8::1]", "2001:db8::1/128"),
        ("2001:db8::", "2001:db8::/128"),
        ("203.0.113.7", "203.0.113.7"),
    ] {
        for port in [80, 9985, 46532] {
            assert_eq!(
                key(&finder, "10.0.0.1:1", &[&format!("{address}:{port}")]),
                expected
            );
        }
    }
}

#[test]
fn a_header_needs_proxies() {
    let finder = ClientIp::new().header("x-real-ip").unwrap();
    let error = finder.clone().validate().unwrap_err();
    assert_eq!(error.kind(), crate::ErrorKind::Config);
    assert!(finder.trust_hops(1).validate().is_ok());
}
