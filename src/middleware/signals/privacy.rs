//! Tells a cache that a response was built from one user's data, and from which parts of it.

use std::ops::RangeBounds;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use http::header::{CACHE_CONTROL, VARY};
use http::{Extensions, HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;

/// A response that depends on more parts of a session is not worth caching.
const MAX_READS: usize = 64;

/// Gives the bytes that stand for a part of the session, or `None` if it is not known now.
type Reader = Arc<dyn Fn(&str) -> Option<Vec<u8>> + Send + Sync>;

/// What the layers around one request share, whichever of them is outermost.
///
/// `Cache-Control: private` is not enough: a cache inside the session layer sees the response
/// before that header is added.
#[derive(Clone, Default)]
pub(crate) struct Privacy {
    shared: Arc<Shared>,
    /// Only layers inside the session layer have it.
    reader: Option<Reader>,
    /// The request header that has the session's ID.
    carrier: Option<HeaderName>,
}

#[derive(Default)]
struct Shared {
    is_private: AtomicBool,
    keys_taken: AtomicUsize,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    /// The parts that were read. `None` is a use that a cached response cannot stand in for.
    uses: Vec<Option<String>>,
    checkpoint: usize,
}

impl Privacy {
    /// The request's own, added if this is the first layer to ask.
    pub(crate) fn of(extensions: &mut Extensions) -> Self {
        extensions.get_or_insert_default::<Self>().clone()
    }

    pub(crate) fn mark_private(&self) {
        self.shared.is_private.store(true, Ordering::Release);
    }

    pub(crate) fn is_private(&self) -> bool {
        self.shared.is_private.load(Ordering::Acquire)
    }

    /// Lets inner layers look at the session without that counting as a use.
    pub(crate) fn set_reader(
        extensions: &mut Extensions,
        carrier: HeaderName,
        reader: impl Fn(&str) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) {
        let privacy = extensions.get_or_insert_default::<Self>();
        privacy.reader = Some(Arc::new(reader));
        privacy.carrier = Some(carrier);
    }

    pub(crate) fn carrier(&self) -> Option<&HeaderName> {
        self.carrier.as_ref()
    }

    pub(crate) fn has_reader(&self) -> bool {
        self.reader.is_some()
    }

    pub(crate) fn value_of(&self, part: &str) -> Option<Vec<u8>> {
        self.reader.as_ref()?(part)
    }

    /// Whether the session is there to be looked at, which it is not until it has been loaded.
    pub(crate) fn can_read(&self) -> bool {
        self.value_of("").is_some()
    }

    pub(crate) fn note_read(&self, part: String) {
        self.note(Some(part));
    }

    pub(crate) fn note_change(&self) {
        self.note(None);
    }

    fn note(&self, entry: Option<String>) {
        self.mark_private();
        let mut log = self.shared.log.lock();
        let recent = &log.uses[log.checkpoint..];
        if recent.last() != Some(&None) && !recent.contains(&entry) {
            let entry = entry.filter(|_| recent.len() < MAX_READS);
            log.uses.push(entry);
        }
    }

    /// A position that divides the uses so far from later ones.
    pub(crate) fn checkpoint(&self) -> usize {
        let mut log = self.shared.log.lock();
        log.checkpoint = log.uses.len();
        log.checkpoint
    }

    /// The parts that were read between checkpoints, sorted. `None` after a change.
    pub(crate) fn reads(&self, between: impl RangeBounds<usize>) -> Option<Vec<String>> {
        let log = self.shared.log.lock();
        let bounds = (between.start_bound().cloned(), between.end_bound().cloned());
        let uses = log.uses.get(bounds)?.iter().cloned();
        let mut parts: Vec<String> = uses.collect::<Option<_>>()?;
        parts.sort();
        parts.dedup();
        Some(parts)
    }

    /// Counts a [`Key`](crate::Key) that was taken from the session.
    pub(crate) fn note_key(&self) {
        self.shared.keys_taken.fetch_add(1, Ordering::Relaxed);
    }

    /// A layer compares this before and after it extracts its keys.
    pub(crate) fn keys_taken(extensions: &Extensions) -> usize {
        let privacy = extensions.get::<Self>();
        privacy.map_or(0, |own| own.shared.keys_taken.load(Ordering::Relaxed))
    }
}

impl Privacy {
    /// Says `private`, and removes whatever would let a shared cache store the response anyway.
    pub(crate) fn make_private(headers: &mut HeaderMap, no_store: bool) {
        let overriding = headers.keys().filter(|name| is_for_shared_caches(name));
        for name in overriding.cloned().collect::<Vec<_>>() {
            headers.remove(name);
        }
        let ours = if no_store {
            "private, no-store"
        } else {
            "private"
        };
        let mut merged = None;
        for directive in items(headers, CACHE_CONTROL).filter(|item| stays(item, no_store)) {
            let merged = merged.get_or_insert_with(|| ours.as_bytes().to_vec());
            merged.extend_from_slice(b", ");
            merged.extend_from_slice(directive);
        }
        let merged = merged.and_then(|merged| HeaderValue::try_from(merged).ok());
        let value = merged.unwrap_or_else(|| HeaderValue::from_static(ours));
        headers.insert(CACHE_CONTROL, value);
    }

    /// Keeps the browser's own cache from showing one user's page to the next.
    pub(crate) fn vary_by(headers: &mut HeaderMap, field: HeaderName) {
        let covers = |name: &[u8]| name == b"*" || name.eq_ignore_ascii_case(field.as_ref());
        if !items(headers, VARY).any(covers) {
            headers.append(VARY, field.into());
        }
    }
}

/// A CDN or proxy obeys these in place of `Cache-Control`. RFC 9213 suggests the suffix.
fn is_for_shared_caches(name: &HeaderName) -> bool {
    let name = name.as_str();
    name.ends_with("-cache-control")
        || matches!(
            name,
            "surrogate-control" | "edge-control" | "x-accel-expires"
        )
}

/// A semicolon is a common slip for a comma.
fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    let items = lines.flat_map(|line| {
        let mut is_quoted = false;
        line.as_bytes().split(move |&byte| {
            is_quoted ^= byte == b'"';
            matches!(byte, b',' | b';') && !is_quoted
        })
    });
    items
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

fn stays(directive: &[u8], no_store: bool) -> bool {
    let name = directive.split(|&byte| byte == b'=').next();
    let name = name.unwrap_or_default().trim_ascii();
    let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
    !(is("public") || is("private") || is("s-maxage") || (no_store && is("no-store")))
}
