//! The request headers that do not say who is asking.
//!
//! Any other header may be a login, so a response that is not `public` is reused only for requests
//! that agree in it. A handler that does depend on a neutral header says so in `Vary`.

use http::{HeaderMap, HeaderName};
use smallvec::SmallVec;

use crate::client::digest_bytes;
use crate::middleware::stored_response::put_piece;

/// Families of which every member is neutral.
const NEUTRAL_STARTS: [&str; 8] = [
    "cloudfront-is-",
    "grpc-",
    "sec-ch-",
    "sec-fetch-",
    "uberctx-",
    "x-b3-",
    "x-datadog-",
    "x-ot-",
];

/// How many names [`Significant::names`] gives.
const MAX_NAMED: usize = 8;

pub(crate) fn is_neutral(name: &str) -> bool {
    let is_listed = matches!(
        name,
        // The cache reads these itself, or has them in its key.
        "authorization" | "cache-control" | "content-encoding" | "content-language"
        | "content-length" | "content-type" | "cookie" | "host" | "if-modified-since"
        | "if-none-match" | "if-range" | "pragma" | "range"
        // Connections.
        | "connection" | "early-data" | "expect" | "http2-settings" | "keep-alive"
        | "proxy-connection" | "te" | "transfer-encoding" | "upgrade"
        // Browsers and other clients.
        | "accept" | "accept-charset" | "accept-encoding" | "accept-language" | "alt-used"
        | "available-dictionary" | "dnt" | "postman-token" | "priority" | "purpose"
        | "referer" | "save-data" | "sec-gpc" | "sec-purpose" | "sec-speculation-tags"
        | "upgrade-insecure-requests" | "user-agent" | "x-moz" | "x-user-agent"
        // Proxies and load balancers. What they say of the host and the scheme is in the key.
        | "cdn-loop" | "forwarded" | "via" | "x-amzn-tls-cipher-suite" | "x-amzn-tls-version"
        | "x-envoy-attempt-count" | "x-envoy-decorator-operation"
        | "x-envoy-downstream-service-cluster" | "x-envoy-downstream-service-node"
        | "x-envoy-expected-rq-timeout-ms" | "x-envoy-external-address" | "x-envoy-internal"
        | "x-forwarded-for" | "x-forwarded-server" | "x-original-forwarded-for" | "x-queue-start"
        | "x-real-ip" | "x-request-start"
        // CDNs and platforms.
        | "cf-connecting-ip" | "cf-connecting-ipv6" | "cf-ew-via" | "cf-ipcountry"
        | "cf-pseudo-ipv4" | "cf-ray" | "connect-time" | "fastly-client-ip" | "fastly-ff"
        | "fly-client-ip" | "fly-forwarded-port" | "fly-region" | "fly-request-id"
        | "total-route-time"
        | "true-client-ip" | "x-amz-cf-id" | "x-azure-clientip" | "x-azure-ref"
        | "x-azure-socketip" | "x-timer" | "x-varnish"
        // One by one, since CloudFront reports client certificates under the same start.
        | "cloudfront-viewer-address" | "cloudfront-viewer-asn" | "cloudfront-viewer-city"
        | "cloudfront-viewer-country" | "cloudfront-viewer-country-name"
        | "cloudfront-viewer-country-region" | "cloudfront-viewer-country-region-name"
        | "cloudfront-viewer-header-count" | "cloudfront-viewer-header-order"
        | "cloudfront-viewer-http-version" | "cloudfront-viewer-ja3-fingerprint"
        | "cloudfront-viewer-ja4-fingerprint" | "cloudfront-viewer-latitude"
        | "cloudfront-viewer-longitude" | "cloudfront-viewer-metro-code"
        | "cloudfront-viewer-postal-code" | "cloudfront-viewer-time-zone" | "cloudfront-viewer-tls"
        // Tracing.
        | "b3" | "baggage" | "newrelic" | "request-id" | "sentry-trace" | "traceparent"
        | "tracestate" | "uber-trace-id" | "x-amzn-trace-id" | "x-cloud-trace-context"
        | "x-correlation-id" | "x-request-id"
    );
    // gRPC's gateways pass the application's own metadata on under this start.
    is_listed
        || (NEUTRAL_STARTS.iter().any(|start| name.starts_with(start))
            && !name.starts_with("grpc-metadata-"))
}

/// The headers in which requests must agree.
pub(crate) struct Significant {
    /// Of their names and values, which may be secrets.
    pub(crate) digest: [u8; 32],
    names: SmallVec<[HeaderName; 1]>,
}

impl Significant {
    /// `None` if the request has none.
    pub(crate) fn of(request: &HeaderMap, counts: impl Fn(&HeaderName) -> bool) -> Option<Self> {
        let mut names =
            SmallVec::<[_; 1]>::from_iter(request.keys().filter(|name| counts(name)).cloned());
        names.sort_unstable_by(|a, b| a.as_str().cmp(b.as_str()));
        let mut all = Vec::with_capacity(128);
        for name in &names {
            for line in request.get_all(name) {
                put_piece(&mut all, name.as_ref());
                put_piece(&mut all, line.as_bytes().trim_ascii());
            }
        }
        (!names.is_empty()).then(|| Self {
            digest: digest_bytes(&all),
            names,
        })
    }

    /// The first few, separated by commas.
    pub(crate) fn names(&self) -> String {
        let names = self.names.iter().take(MAX_NAMED).map(HeaderName::as_str);
        Vec::from_iter(names).join(", ")
    }
}
