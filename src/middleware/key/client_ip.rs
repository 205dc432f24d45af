//! Finds the client's address, behind proxies too.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use http::HeaderName;
use http::header::FORWARDED;
use http::request::Parts;
use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::error::{Error, Result};

/// It ends in the port, and puts no brackets around an IPv6 address.
const CLOUDFRONT: &str = "cloudfront-viewer-address";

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
    names_header: bool,
    /// Also for none, which is how a setting that is empty in development arrives.
    names_proxies: bool,
}

impl Default for ClientIp {
    fn default() -> Self {
        Self {
            networks: Vec::new(),
            hops: 0,
            header: HeaderName::from_static("x-forwarded-for"),
            ipv6_prefix: 64,
            names_header: false,
            names_proxies: false,
        }
    }
}

impl ClientIp {
    /// The socket's peer. Until proxies are named, or `trust_hops(0)` says that there are none, a
    /// request that a private peer has forwarded is an error.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts proxies in these networks, such as `10.0.0.0/8` or a single address.
    /// Blank entries are ignored.
    ///
    /// An IPv4-mapped network, such as `::ffff:10.0.0.0/104`, is the same as its IPv4 form.
    pub fn trust_networks(
        mut self,
        networks: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        self.names_proxies = true;
        for network in networks {
            let text = network.as_ref().trim();
            if text.is_empty() {
                continue;
            }
            self.networks.push(parse_network(text).ok_or_else(|| {
                Error::config(format!(
                    "{text:?} is not an address or a network such as 10.0.0.0/8"
                ))
            })?);
        }
        Ok(self)
    }

    /// Trusts the nearest `proxies` whatever their addresses, starting with the socket's peer.
    /// This is safe only if clients cannot reach the server around them, and each adds one address
    /// to the header. It also works where the peer has no address, as on a Unix socket.
    pub fn trust_hops(mut self, proxies: usize) -> Self {
        (self.hops, self.names_proxies) = (proxies, true);
        self
    }

    /// The one header that the proxies write, instead of `X-Forwarded-For`.
    ///
    /// `Forwarded` is read by RFC 7239, and any other as a list of addresses. In
    /// `CloudFront-Viewer-Address`, what follows the last colon is the port.
    ///
    /// Name only a header that your proxies write, since any other holds what the client chose.
    pub fn header(mut self, name: impl AsRef<str>) -> Result<Self> {
        let name = name.as_ref();
        self.header = HeaderName::try_from(name.trim())
            .map_err(|_| Error::config(format!("{name:?} is not a header name")))?;
        self.names_header = true;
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

    /// Fails with [`Config`](crate::ErrorKind::Config) if a [`header`](Self::header) was named
    /// and no proxies were, so that it would never be read.
    pub fn validate(self) -> Result<Self> {
        self.check().map(|()| self)
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.names_header && !self.names_proxies {
            return Err(Error::config(format!(
                "`ClientIp` reads {} only from a trusted proxy: add `trust_networks` or `trust_hops`",
                self.header
            )));
        }
        Ok(())
    }

    /// The client's address, or `None` if neither the server nor a trusted proxy gives one.
    pub fn resolve(&self, request: &Parts) -> Option<IpAddr> {
        let mut client = peer_of(request);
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

    /// As [`resolve`](Self::resolve), for a key. The error names the fix.
    pub(super) fn identify(&self, request: &Parts) -> Result<IpAddr, &'static str> {
        let address = self.resolve(request).ok_or(
            "the client's address is unknown: on axum, enable the `axum08` feature and serve with \
             `into_make_service_with_connect_info::<SocketAddr>()`; on tonic, enable `tonic014`; \
             elsewhere, add a `PeerAddr` to each request's extensions",
        )?;
        // All who are behind a load balancer would share its address, and so one budget.
        let is_proxy = || is_private(address) && request.headers.keys().any(names_client);
        if !self.names_proxies && is_proxy() {
            return Err(
                "the request came through a proxy, so `Key::client_ip()` cannot tell clients apart: \
                 write `Key::client_ip_with(ClientIp::new().trust_hops(1))` behind one proxy, or \
                 `trust_hops(0)` if there is none",
            );
        }
        // A client could also write that header itself, and the proxy would pass it on.
        let is_trusted = self.hops > 0 || self.trusts(address);
        if is_trusted
            && !self.names_header
            && !request.headers.contains_key(&self.header)
            && is_proxy()
        {
            return Err(
                "the proxy names the client in another header than X-Forwarded-For: \
                 give that one to `ClientIp::header`",
            );
        }
        Ok(address)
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
            None if self.header == CLOUDFRONT => {
                node.rsplit_once(':').map_or(node, |(host, _)| host)
            }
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

fn peer_of(request: &Parts) -> Option<IpAddr> {
    let own = request.extensions.get::<PeerAddr>().map(|peer| peer.0);
    let peer = own.or_else(|| crate::middleware::host::peer(request));
    peer.map(|peer| peer.ip().to_canonical())
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            // 100.64.0.0/10 (RFC 6598), which clouds use for their own networks.
            let is_shared = matches!(address.octets(), [100, 64..128, ..]);
            address.is_private() || address.is_loopback() || address.is_link_local() || is_shared
        }
        IpAddr::V6(address) => {
            address.is_loopback() || address.is_unique_local() || address.is_unicast_link_local()
        }
    }
}

fn names_client(header: &HeaderName) -> bool {
    matches!(
        header.as_str(),
        "cf-connecting-ip"
            | CLOUDFRONT
            | "fastly-client-ip"
            | "fly-client-ip"
            | "forwarded"
            | "true-client-ip"
            | "x-envoy-external-address"
            | "x-forwarded-for"
            | "x-real-ip"
    )
}

/// Addresses are compared as IPv4 where they are mapped from it, so networks must be too.
fn parse_network(text: &str) -> Option<IpNet> {
    let single = text.parse().map(|address: IpAddr| address.into());
    let network: IpNet = single.or(text.parse()).ok()?;
    match (network, network.addr().to_canonical()) {
        (IpNet::V6(mapped), IpAddr::V4(address)) => {
            let bits = mapped.prefix_len().checked_sub(96)?;
            Ipv4Net::new(address, bits).ok().map(IpNet::V4)
        }
        _ => Some(network),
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
mod tests;
