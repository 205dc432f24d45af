//! What a request looks for.

use http::header::{CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_TYPE, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, Method};

use super::authority::{
    is_report, push_hosts, push_marked, push_reports, push_rewritten, push_scheme,
};
use super::foreign::has_login;
use super::personal::Personal;
use super::url::{Url, is_blank, spelling_tag};
use crate::http_cache::config::Config;
use crate::http_cache::policy::directives::Directives;
use crate::http_cache::policy::fields::{cut, members, number};
use crate::http_cache::policy::neutral::{Significant, is_neutral};
use crate::http_cache::policy::variant::{self, Asker, Scope};
use crate::middleware::{Privacy, Rejection, original_uri};
use crate::naming::Hiding;
use crate::store::Query;

/// Requests with a longer path and query are not cached.
const MAX_TARGET_SIZE: usize = 8 * 1024;

/// The store's key is the path and query, so that one invalidation reaches every host and user.
/// All else that tells requests apart is its partition: the host, then marked pieces.
#[derive(Default)]
pub(crate) struct Lookup {
    key_and_partition: Vec<u8>,
    path_size: usize,
    key_size: usize,
    has_report: bool,
    has_significant: bool,
    pub(crate) significant: Option<Significant>,
    pub(crate) personal: Option<Personal>,
    /// `Authorization`, `Cookie` or a login that no header shows, unless the key says whose it is.
    pub(crate) has_credentials: bool,
    /// The request's `Cache-Control`, if clients are obeyed.
    pub(crate) directives: Option<Box<Directives>>,
    pub(crate) is_head: bool,
    pub(crate) is_grpc: bool,
    is_search: bool,
    pub(crate) is_post: bool,
    pub(crate) is_conditional: bool,
    pub(crate) has_range: bool,
    /// The client has not ended its request, and so could hold up a handler that reads it.
    /// Nobody waits for such a request, and its failure leaves no pass.
    pub(crate) may_stall: bool,
}

impl Lookup {
    /// For `GET` and `HEAD`. `None` if the request must not use the cache.
    pub(crate) fn of(
        config: &Config,
        request: &mut Parts,
        has_ended: bool,
    ) -> Result<Option<Self>, Rejection> {
        let lookup = Self {
            is_head: request.method == Method::HEAD,
            ..Self::default()
        };
        let lookup = lookup.with_headers(&request.headers, has_ended);
        lookup.map_or(Ok(None), |lookup| lookup.locate(config, request, None))
    }

    /// For `POST` and `QUERY`. `content` is text that stands for the request's body.
    pub(crate) fn of_search(
        config: &Config,
        request: &mut Parts,
        content: &str,
    ) -> Result<Option<Self>, Rejection> {
        let lookup = Self {
            is_search: true,
            is_post: request.method == Method::POST,
            ..Self::default()
        };
        // Conditions and ranges do not mean for `POST` what they do for `GET` and `QUERY`.
        let is_plain = |it: &Self| !(it.is_post && (it.is_conditional || it.has_range));
        let lookup = lookup.with_headers(&request.headers, true).filter(is_plain);
        lookup.map_or(Ok(None), |lookup| {
            lookup.locate(config, request, Some(content))
        })
    }

    /// `None` if a header rules the cache out.
    fn with_headers(mut self, headers: &HeaderMap, has_ended: bool) -> Option<Self> {
        for (name, value) in headers {
            match name.as_str() {
                "if-none-match" | "if-modified-since" => self.is_conditional = true,
                "range" => self.has_range = !self.is_head,
                "accept" if asks_for_events(headers) => return None,
                "content-length" | "transfer-encoding" if self.is_search => {}
                // A handler could read the content, which is no part of the key.
                "content-length" if number(value.as_bytes()) != Some(0) => return None,
                "content-length" => self.may_stall = !has_ended,
                "upgrade" if !is_upgrade_optional(headers) => return None,
                "transfer-encoding" | "if-match" | "if-unmodified-since" => return None,
                name => self.note(name),
            }
        }
        Some(self)
    }

    /// `message` is text that stands for the request's message.
    pub(crate) fn of_grpc(
        config: &Config,
        request: &mut Parts,
        message: &str,
    ) -> Result<Option<Self>, Rejection> {
        let mut lookup = Self {
            is_grpc: true,
            ..Self::default()
        };
        for name in request.headers.keys() {
            lookup.note(name.as_str());
        }
        lookup.locate(config, request, Some(message))
    }

    fn note(&mut self, header: &str) {
        match header {
            "authorization" | "cookie" => self.has_credentials = true,
            name if name != "forwarded" && is_neutral(name) => {}
            name if is_report(name) => self.has_report = true,
            _ => self.has_significant = true,
        }
    }

    fn locate(
        mut self,
        config: &Config,
        request: &mut Parts,
        content: Option<&str>,
    ) -> Result<Option<Self>, Rejection> {
        let uri = original_uri(request);
        let size = uri.path_and_query().map_or(0, |text| text.as_str().len());
        if size > MAX_TARGET_SIZE {
            return Ok(None);
        }
        let (url, mut out) = (Url::of(uri), Vec::with_capacity(size + 64));
        url.push_path(&mut out);
        self.path_size = out.len();
        let is_respelled = out != url.path.as_bytes();
        url.push_query(&mut out, config);
        let blank_query = is_blank(&out[self.path_size..]).then(|| out.split_off(self.path_size));
        if let Some(message) = content.filter(|_| self.is_grpc) {
            out.push(b'#');
            out.extend_from_slice(message.as_bytes());
        }
        self.key_size = out.len();

        push_hosts(&mut out, config, request);
        // Spellings of a URL are invalidated together, but a handler may tell them apart.
        if is_respelled {
            push_marked(&mut out, b'p', url.path.as_bytes());
        }
        if let Some(query) = blank_query.filter(|query| !query.is_empty()) {
            push_marked(&mut out, b'q', &query);
        }
        if self.has_report {
            push_reports(&mut out, config, request);
        }
        push_rewritten(&mut out, config, request);
        if self.is_grpc {
            for name in ["content-type", "grpc-encoding", "grpc-accept-encoding"] {
                let values: Vec<&[u8]> = members(&request.headers, name).collect();
                push_marked(&mut out, b'g', &values.join(&b','));
            }
        } else {
            push_scheme(&mut out, request);
        }
        // In the partition, so that invalidating the URL reaches the responses to every body.
        if let Some(content) = content.filter(|_| self.is_search) {
            push_content(&mut out, request, content);
        }
        if config.obeys_clients {
            self.directives = Directives::of_request(&request.headers).map(Box::new);
        }
        self.key_and_partition = out;
        if (config.user.is_some() || !config.keys.is_empty()) && !self.add_keys(config, request)? {
            return Ok(None);
        }
        if self.has_significant {
            // What a response reads of the session selects its variant, in place of the session's ID.
            let carrier = self.personal.as_ref().and_then(Personal::carrier);
            self.significant = Significant::of(&request.headers, |name| {
                config.is_significant(name.as_str()) && Some(name) != carrier
            });
        }
        if !self.has_credentials && config.user.is_none() {
            self.has_credentials = has_login(&request.extensions);
        }
        Ok(Some(self))
    }

    /// False if the request must not use the cache.
    fn add_keys(&mut self, config: &Config, request: &mut Parts) -> Result<bool, Rejection> {
        let out = &mut self.key_and_partition;
        let keys_taken = Privacy::keys_taken(&request.extensions);
        if let Some(user) = &config.user {
            let Some(user) = user.extract_if_present(request)? else {
                return Ok(false);
            };
            push_marked(out, b'u', &user);
            self.has_credentials = false;
        }
        for key in &config.keys {
            push_marked(
                out,
                b'k',
                &key.extract_stored(request, Hiding::Possible)?.name,
            );
        }
        let is_from_session = Privacy::keys_taken(&request.extensions) != keys_taken;
        if config.user.is_some() || is_from_session {
            let personal = Personal::new(Privacy::of(&mut request.extensions), is_from_session);
            if !config.ignores_outer_session_use {
                match personal.outer_reads().as_deref() {
                    None => return Ok(false),
                    Some("") => {}
                    Some(read) => push_marked(out, b'o', read.as_bytes()),
                }
            }
            self.personal = Some(personal);
        }
        Ok(true)
    }

    pub(crate) fn selector(&self, request: &HeaderMap) -> impl Fn(&[u8]) -> bool + Sync {
        move |label| {
            self.asking(request, |it| {
                variant::selects(label, self.has_credentials, it)
            })
        }
    }

    /// The label of the variant that this request gets from a response that varies by `names`.
    pub(crate) fn label(&self, scope: Scope, names: &[u8], request: &HeaderMap) -> Vec<u8> {
        self.asking(request, |asker| variant::label(scope, names, asker))
    }

    fn asking<T>(&self, headers: &HeaderMap, ask: impl FnOnce(Asker<'_>) -> T) -> T {
        ask(Asker {
            headers,
            significant: self.significant.as_ref().map_or(&[], |it| &it.digest),
            session: &|part| self.personal.as_ref()?.value_of(part),
        })
    }

    /// Tells its entry from all others of the cache.
    pub(crate) fn entry_name(&self) -> Vec<u8> {
        [&self.key_size.to_le_bytes()[..], &self.key_and_partition].concat()
    }

    pub(crate) fn is_same_entry(&self, other: &Self) -> bool {
        self.key_and_partition == other.key_and_partition
    }

    /// The parts of the session that the response depends on. `None` if it cannot be stored.
    pub(crate) fn session_reads(&self, privacy: &Privacy) -> Option<Vec<String>> {
        match &self.personal {
            Some(personal) => personal.inner_reads(),
            None => (!privacy.is_private()).then(Vec::new),
        }
    }

    /// The tag by which other spellings of the URL invalidate this one.
    pub(crate) fn spelling_tag(&self) -> Option<String> {
        let (path, query) = self.key_and_partition[..self.key_size].split_at(self.path_size);
        spelling_tag(path, query).filter(|_| !self.is_grpc)
    }

    pub(crate) fn query<'a>(&'a self, selects: &'a (dyn Fn(&[u8]) -> bool + Sync)) -> Query<'a> {
        let (key, partition) = self.key_and_partition.split_at(self.key_size);
        Query {
            key,
            partition,
            selects,
        }
    }

    pub(crate) fn directives(&self) -> Option<&Directives> {
        self.directives.as_deref()
    }

    pub(crate) fn client_asks(&self, asks: impl FnOnce(&Directives) -> bool) -> bool {
        self.directives().is_some_and(asks)
    }
}

/// The method, the body, and the headers that say how the body is to be read.
fn push_content(partition: &mut Vec<u8>, request: &Parts, content: &str) {
    push_marked(partition, b'm', request.method.as_str().as_bytes());
    push_marked(partition, b'b', content.as_bytes());
    for (mark, name) in [
        (b't', CONTENT_TYPE),
        (b'e', CONTENT_ENCODING),
        (b'l', CONTENT_LANGUAGE),
    ] {
        for line in request.headers.get_all(name) {
            push_marked(partition, mark, line.as_bytes());
        }
    }
}

/// Some clients offer HTTP/2 or TLS with every request, and take an ordinary response.
fn is_upgrade_optional(request: &HeaderMap) -> bool {
    members(request, UPGRADE).all(|protocol| {
        let name = cut(protocol, b'/').0;
        name.eq_ignore_ascii_case(b"h2c") || name.eq_ignore_ascii_case(b"tls")
    })
}

fn asks_for_events(request: &HeaderMap) -> bool {
    members(request, http::header::ACCEPT).any(is_event_stream)
}

pub(crate) fn is_event_stream(media_type: &[u8]) -> bool {
    cut(media_type, b';')
        .0
        .eq_ignore_ascii_case(b"text/event-stream")
}
