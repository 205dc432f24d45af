//! Finds the client's address, behind proxies too.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use http::HeaderName;
use http::header::FORWARDED;
use http::request::Parts;
use ipnet::{IpNet, Ipv6Net};

use crate::error::{Error, Result};

/// The address of a connection's peer, as a request extension.
///
/// axum and tonic provide their own. A bare hyper server adds this one to each request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerAddr(SocketAddr);

impl PeerAddr {
    /// Wraps the address that `accept` gave.
    pub fn new(address: SocketAddr) -> Self {
        Self(address)
    }
}

/// How to find a client's address. Give it to [`Key::client_ip_with`](crate::Key::client_ip_with).
///
/// A forwarding header is read only if the peer is a trusted proxy, and then from the right, up to
/// the first address that is not one. So nothing that a client sends changes its address.
///
/// ```
/// # use redis_layers::{ClientIp, Key};
/// let key = Key::client_ip_with(ClientIp::new().trust_networks(["10.0.0.0/8", "::1"])?);
/// # Ok::<(), redis_layers::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientIp {
    networks: Vec<IpNet>,
    hops: usize,
    header: HeaderName,
    ipv6_prefix: u8,
}

impl Default for ClientIp {
    fn default() -> Self {
        Self {
            networks: Vec::new(),
            hops: 0,
            header: HeaderName::from_static("x-forwarded-for"),
            ipv6_prefix: 64,
        }
    }
}

impl ClientIp {
    /// The socket's peer, trusting no proxy.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts proxies in these networks, such as `10.0.0.0/8` or a single address.
    /// Blank entries are ignored.
    pub fn trust_networks(
        mut self,
        networks: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        for network in networks {
            let text = network.as_ref().trim();
            if text.is_empty() {
                continue;
            }
            let single = text.parse().map(|at: IpAddr| at.to_canonical().into());
            self.networks.push(single.or(text.parse()).map_err(|_| {
                Error::config(format!(
                    "{text:?} is not an address or a network such as 10.0.0.0/8"
                ))
            })?);
        }
        Ok(self)
    }

    /// Trusts the nearest `proxies` whatever their addresses, starting with the socket's peer.
    /// This is safe only if clients cannot reach the server around them. It also works where the
    /// peer has no address, as on a Unix socket.
    pub fn trust_hops(mut self, proxies: usize) -> Self {
        self.hops = proxies;
        self
    }

    /// The one header that the proxies write, instead of `X-Forwarded-For`.
    ///
    /// `Forwarded` is read by RFC 7239, and any other as a list of addresses.
    pub fn header(mut self, name: impl AsRef<str>) -> Result<Self> {
        let name = name.as_ref();
        self.header = HeaderName::try_from(name.trim())
            .map_err(|_| Error::config(format!("{name:?} is not a header name")))?;
        Ok(self)
    }

    /// Gives one key to IPv6 clients that share their first `bits`, from 1 to 128. The default
    /// is 64, since a subscriber usually has at least that network to itself.
    pub fn ipv6_prefix(mut self, bits: u8) -> Result<Self> {
        if !(1..=128).contains(&bits) {
            return Err(Error::config("an IPv6 prefix has 1 to 128 bits"));
        }
        self.ipv6_prefix = bits;
        Ok(self)
    }

    /// The client's address, or `None` if neither the server nor a trusted proxy gives one.
    pub fn resolve(&self, request: &Parts) -> Option<IpAddr> {
        let own = request.extensions.get::<PeerAddr>().map(|peer| peer.0);
        let peer = own.or_else(|| crate::compat::peer(request));
        let mut client = peer.map(|peer| peer.ip().to_canonical());
        let lines = request.headers.get_all(&self.header).iter().rev();
        let entries = lines.flat_map(|line| split_from_right(line.as_bytes(), b','));
        let entries = entries.filter(|entry| !entry.trim_ascii().is_empty());
        for (hop, entry) in entries.enumerate() {
            if hop >= self.hops && !client.is_some_and(|address| self.trusts(address)) {
                break;
            }
            match self.address_in(entry) {
                Some(address) => client = Some(address),
                // All who hide behind this proxy share its address.
                None => break,
            }
        }
        client
    }

    fn trusts(&self, address: IpAddr) -> bool {
        self.networks.iter().any(|net| net.contains(&address))
    }

    fn address_in(&self, entry: &[u8]) -> Option<IpAddr> {
        let node = if self.header == FORWARDED {
            split_from_right(entry, b';').find_map(|pair| {
                let (name, value) = std::str::from_utf8(pair).ok()?.split_once('=')?;
                name.trim().eq_ignore_ascii_case("for").then_some(value)
            })?
        } else {
            std::str::from_utf8(entry).ok()?
        };
        let node = node.trim().trim_matches('"');
        let host = match node.strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']')?.0,
            None => node,
        };
        let without_zone = host.split('%').next()?;
        let address = without_zone.parse::<IpAddr>().ok().or_else(|| {
            // Some proxies add the port to an IPv6 address too, without brackets.
            let (address, port) = without_zone.rsplit_once(':')?;
            let is_port = port.parse::<u16>().is_ok() || port.starts_with('_');
            address.parse().ok().filter(|_| is_port)
        });
        Some(address?.to_canonical())
    }

    pub(super) fn group(&self, address: IpAddr) -> impl Display + use<> {
        Group(address, self.ipv6_prefix)
    }
}

/// Splits outside quotes. From the right, so that a client's unclosed quote cannot swallow what a
/// proxy appended, nor a client's `Host` that the proxy quoted pass for an address.
fn split_from_right(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut unread = Some(text);
    std::iter::from_fn(move || {
        let text = unread.take()?;
        let mut is_quoted = false;
        for (at, &byte) in text.iter().enumerate().rev() {
            if byte == separator && !is_quoted {
                unread = Some(&text[..at]);
                return Some(&text[at + 1..]);
            }
            if byte == b'"' {
                let escapes = text[..at].iter().rev().take_while(|&&byte| byte == b'\\');
                is_quoted ^= escapes.count() % 2 == 0;
            }
        }
        Some(text)
    })
}

/// An IPv4 address, or the network of an IPv6 one.
struct Group(IpAddr, u8);

impl Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            IpAddr::V4(address) => address.fmt(f),
            // Behind NAT64 (RFC 6052) every IPv4 client is in this one network.
            IpAddr::V6(address) if address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
                Ipv4Addr::from_bits(address.to_bits() as u32).fmt(f)
            }
            IpAddr::V6(address) => Ipv6Net::new_assert(address, self.1).trunc().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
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
}
