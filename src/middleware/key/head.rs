//! Keys that stand in a request's head or its extensions.

use std::fmt::Display;
use std::sync::Arc;

use http::HeaderName;
use http::header::{AUTHORIZATION, COOKIE, HOST, PROXY_AUTHORIZATION};
use http::request::Parts;
use http::uri::Authority;

use super::client_ip::ClientIp;
use super::{Key, Nature, NoKey, Source, absent, invalid, push_text, set_up_wrongly, unidentified};
use crate::middleware::host::{original_uri, route};
use crate::middleware::rejection::{Rejection, RejectionKind};
use crate::middleware::shell::outbound::is_outbound;
use crate::naming::{canonicalise, names_credential, push_path};

impl Key {
    /// One key for all requests: the text `global`.
    pub fn global() -> Self {
        Self::from_request(|_, out| {
            out.extend_from_slice(b"global");
            Ok(())
        })
    }

    /// The address of the socket's peer, with IPv6 clients grouped by /64.
    ///
    /// Behind a proxy, use [`client_ip_with`](Self::client_ip_with). A request that a private peer
    /// has forwarded gets a 500 that says so, since all clients would share that peer's key.
    pub fn client_ip() -> Self {
        Self::client_ip_with(ClientIp::new())
    }

    /// The client's address, found as `client_ip` says.
    pub fn client_ip_with(client_ip: ClientIp) -> Self {
        if let Err(mistake) = client_ip.check() {
            return Self(Source::Mistake(mistake));
        }
        let client_ip = Arc::new(client_ip);
        let nature = Nature::Address(Arc::clone(&client_ip));
        let key = Self::from_request(move |request, out| {
            let address = client_ip.identify(request).map_err(set_up_wrongly)?;
            push_text(out, client_ip.group(address));
            Ok(())
        });
        key.of_nature(nature)
    }

    /// The first value of a header, or of gRPC metadata, without surrounding space.
    ///
    /// It is stored as a digest if its name is that of a credential, such as `X-Api-Key`. Limiters
    /// and caches do that with any value of 12 bytes or more. See [`in_clear`](Self::in_clear).
    /// `Host` is in lower case, and on HTTP/2 it is the request's authority.
    pub fn header(name: impl AsRef<str>) -> Self {
        let name = name.as_ref();
        let Ok(name) = HeaderName::try_from(name.trim()) else {
            let fix = format!("`Key::header` was given {name:?}, which is not a header name");
            return Self::mistake(fix);
        };
        if name == HOST {
            return Self::host_header();
        }
        let has_scheme = name == AUTHORIZATION || name == PROXY_AUTHORIZATION;
        let is_secret = has_scheme || name == COOKIE;
        let is_credential = names_credential(name.as_str());
        let key = Self::from_request(move |request, out| {
            let mut lines = request.headers.get_all(&name).iter();
            let value = lines.next().map(|line| line.as_bytes().trim_ascii());
            let value = value.filter(|value| !value.is_empty());
            let value = value.ok_or_else(|| lacks_header(&name))?;
            match value.iter().position(u8::is_ascii_whitespace) {
                Some(space) if has_scheme => {
                    out.extend(value[..space].iter().map(u8::to_ascii_lowercase));
                    out.push(b' ');
                    out.extend_from_slice(value[space..].trim_ascii());
                }
                _ => out.extend_from_slice(value),
            }
            // HTTP/2 splits one Cookie header into several lines.
            for line in lines.filter(|_| name == COOKIE) {
                out.extend_from_slice(b"; ");
                out.extend_from_slice(line.as_bytes().trim_ascii());
            }
            Ok(())
        });
        match is_secret {
            true => key.hashed(),
            false => key.of_nature(Nature::Field { is_credential }),
        }
    }

    fn host_header() -> Self {
        Self::from_request(|request, out| {
            let header = request.headers.get(HOST);
            let header = header.map(|line| line.as_bytes().trim_ascii());
            let host = header.filter(|host| !host.is_empty()).or_else(|| {
                let authority = original_uri(request).authority()?.as_str();
                authority.rsplit('@').next().map(str::as_bytes)
            });
            let host = host.ok_or_else(|| lacks_header(&HOST))?;
            out.extend(host.iter().map(u8::to_ascii_lowercase));
            Ok(())
        })
    }

    /// The host that the request is for, in lower case and without a port or a final dot.
    ///
    /// A request that names two different hosts is refused. In an outbound layer, only the URI counts.
    pub fn host() -> Self {
        Self::from_request(|request, out| {
            // A request that is being forwarded may still name the host that it came for.
            if let Some(upstream) = request.uri.host().filter(|_| is_outbound(request)) {
                out.append(&mut host_name(upstream));
                return Ok(());
            }
            let target = original_uri(request).host().map(|host| Ok(host_name(host)));
            let lines = request.headers.get_all(HOST).iter();
            let lines = lines.map(|line| line.as_bytes().trim_ascii());
            let headers = lines.filter(|line| !line.is_empty()).map(|line| {
                let authority = Authority::try_from(line);
                let authority = authority.map_err(|_| invalid("the host header is not a host"))?;
                Ok(host_name(authority.host()))
            });
            let hosts = target.into_iter().chain(headers);
            let host = only_value(hosts, || "the request names more than one host".into())?;
            out.append(&mut host.ok_or_else(|| lacks_header(&HOST))?);
            Ok(())
        })
    }

    /// A parameter of the query, decoded and then spelled as [`path`](Self::path) would.
    /// Decimal numbers are spelled in one way too, so `7.0` and `7e0` are `7`.
    ///
    /// A request that repeats the parameter with another value is refused, since handlers differ in
    /// which they take. An empty value counts as none. A secret is stored as that of a
    /// [`header`](Self::header) is.
    pub fn query_param(name: impl AsRef<str>) -> Self {
        let name: Box<str> = name.as_ref().into();
        let is_credential = names_credential(&name);
        let key = Self::from_request(move |request, out| {
            let query = request.uri.query().unwrap_or_default();
            let pairs = form_urlencoded::parse(query.as_bytes());
            let values = pairs.filter(|(key, _)| **key == *name);
            let values = values.map(|(_, value)| Ok(query_value(&value)));
            let repeated = || format!("the query parameter {name:?} has more than one value");
            let value = only_value(values, repeated)?.filter(|value| !value.is_empty());
            let lacking = || absent(format!("the query parameter {name:?} is required"));
            out.append(&mut value.ok_or_else(lacking)?);
            Ok(())
        });
        key.of_nature(Nature::Field { is_credential })
    }

    /// The path without the query. For gRPC that is the method.
    ///
    /// Spellings that a handler reads as the same give one key: percent-encoding, a sign or leading
    /// zeros on an integer, and the case and hyphens of a UUID.
    pub fn path() -> Self {
        Self::from_request(|request, out| {
            crate::middleware::host::check_path(request)
                .map_err(|it| set_up_wrongly(it.to_string()))?;
            push_path(out, original_uri(request).path());
            Ok(())
        })
    }

    /// The axum route that matched, such as `/orders/{id}`, or the gRPC method.
    ///
    /// On axum the layer must be added to the router or a route, not wrapped around the router.
    /// Requests that match no route share one key.
    pub fn route() -> Self {
        Self::from_request(|request, out| {
            let route = route(request).ok_or_else(|| {
                set_up_wrongly(
                    "`Key::route` needs gRPC, or the `axum08` feature and a layer added with \
                     `Router::layer` or `route_layer`; elsewhere use `Key::path`",
                )
            })?;
            out.extend_from_slice(route.as_bytes());
            Ok(())
        })
    }

    /// A parameter of the axum route, spelled as [`path`](Self::path) would.
    #[cfg(feature = "axum08")]
    pub fn path_param(name: impl AsRef<str>) -> Self {
        let name: Box<str> = name.as_ref().into();
        Self::from_request(move |request, out| {
            let value = crate::middleware::host::path_param(request, &name);
            let value = value.map_err(|error| NoKey::Absent(error.into()))?;
            let mut value = value.ok_or_else(|| {
                let fix = format!(
                    "`Key::path_param` found no parameter {name:?}: add the layer with `route_layer` to routes that have it"
                );
                NoKey::Absent(Rejection::new(RejectionKind::Internal, fix))
            })?;
            canonicalise(&mut value);
            out.append(&mut value);
            Ok(())
        })
    }

    /// The HTTP method.
    pub fn method() -> Self {
        Self::from_request(|request, out| {
            out.extend_from_slice(request.method.as_str().as_bytes());
            Ok(())
        })
    }

    /// Text taken from a request extension, such as the user that an outer layer authenticated.
    ///
    /// ```
    /// # use redis_layers::Key;
    /// #[derive(Clone)]
    /// struct User { id: u64 }
    ///
    /// let key = Key::extension(|user: &User| user.id);
    /// ```
    pub fn extension<T, K>(read: impl Fn(&T) -> K + Send + Sync + 'static) -> Self
    where
        T: Send + Sync + 'static,
        K: Display,
    {
        Self::from_request(move |request, out| {
            let extension = request.extensions.get::<T>().ok_or_else(|| {
                let fix = format!(
                    "the request has no `{}` extension: add it in an outer layer, or give a fallback with `Key::or`",
                    std::any::type_name::<T>()
                );
                NoKey::Absent(Rejection::new(RejectionKind::Internal, fix))
            })?;
            push_text(out, read(extension));
            Ok(())
        })
    }

    /// Whatever `read` takes from the request. `None` means that the request has no key.
    pub fn from_fn<K: Display>(read: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static) -> Self {
        let key = Self::from_request(move |request, out| {
            push_text(out, read(request).ok_or_else(unidentified)?);
            Ok(())
        });
        key.of_nature(Nature::Computed)
    }

    /// A key that an outer layer provides. `Err` names the fix for a layer that is missing, which
    /// no fallback may hide; `Ok(None)` is a request that lacks the key, and is told `lacking`.
    pub(crate) fn from_layer(
        lacking: &'static str,
        read: impl Fn(&Parts) -> Result<Option<&str>, &'static str> + Send + Sync + 'static,
    ) -> Self {
        Self::from_request(move |request, out| {
            let key = read(request).map_err(set_up_wrongly)?;
            out.extend_from_slice(key.ok_or_else(|| absent(lacking))?.as_bytes());
            Ok(())
        })
    }
}

fn lacks_header(name: &HeaderName) -> NoKey {
    absent(format!("the {name} header is required"))
}

/// The value on which all of `values` agree.
fn only_value(
    mut values: impl Iterator<Item = Result<Vec<u8>, NoKey>>,
    disagreement: impl Fn() -> String,
) -> Result<Option<Vec<u8>>, NoKey> {
    let first = values.next().transpose()?;
    for other in values {
        if Some(other?) != first {
            return Err(invalid(disagreement()));
        }
    }
    Ok(first)
}

fn host_name(host: &str) -> Vec<u8> {
    host.trim_end_matches('.').as_bytes().to_ascii_lowercase()
}

fn query_value(text: &str) -> Vec<u8> {
    // Integers are left out, because a long one has more digits than an `f64`.
    let decimal = text.contains(['.', 'e', 'E']).then(|| text.parse::<f64>());
    let mut value = match decimal {
        Some(Ok(number)) if number.is_finite() => number.to_string().into_bytes(),
        _ => text.as_bytes().to_vec(),
    };
    canonicalise(&mut value);
    value
}
