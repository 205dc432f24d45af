//! Entries for one user or tenant, which may be built from the session.
//!
//! A response is reused only where the parts of the session that it read have the same values.
//! What outer layers read is known before the lookup, and goes into the key. What the handler
//! reads is known only afterwards, and selects a variant as `Vary` does.

use http::{HeaderMap, HeaderName};

use crate::client::digest;
use crate::http_cache::policy::directives::Directives;
use crate::middleware::Privacy;
use crate::middleware::stored_response::put_piece;

/// The names of the parts go into a variant's label.
const MAX_NAMES_SIZE: usize = 1024;

#[derive(Clone)]
pub(crate) struct Personal {
    privacy: Privacy,
    /// Earlier uses of the session were those of outer layers.
    checkpoint: usize,
    /// Whether the session was loaded before the lookup, as it must be to select a variant.
    is_loaded: bool,
}

impl Personal {
    pub(crate) fn new(privacy: Privacy, is_keyed_by_session: bool) -> Self {
        if is_keyed_by_session {
            privacy.mark_private();
        }
        Self {
            checkpoint: privacy.checkpoint(),
            is_loaded: privacy.can_read(),
            privacy,
        }
    }

    /// A digest of what outer layers read, which they may have passed on to the handler. It is
    /// empty if they read nothing, and `None` if they changed the session.
    pub(crate) fn outer_reads(&self) -> Option<String> {
        let mut read = Vec::new();
        for part in self.privacy.reads(..self.checkpoint)? {
            put_piece(&mut read, part.as_bytes());
            put_piece(&mut read, &self.value_of(&part)?);
        }
        Some(if read.is_empty() {
            String::new()
        } else {
            digest(read)
        })
    }

    /// The parts that the handler has read. `None` if its response cannot be stored.
    pub(crate) fn inner_reads(&self) -> Option<Vec<String>> {
        let parts = self.privacy.reads(self.checkpoint..)?;
        let size: usize = parts.iter().map(String::len).sum();
        (parts.is_empty() || (self.is_loaded && size <= MAX_NAMES_SIZE)).then_some(parts)
    }

    pub(crate) fn carrier(&self) -> Option<&HeaderName> {
        self.privacy.carrier()
    }

    pub(crate) fn value_of(&self, part: &str) -> Option<Vec<u8>> {
        self.privacy.value_of(part)
    }

    /// A request that is given a stored response has read whatever that response did.
    pub(crate) fn inherit(&self, reads: &[String]) {
        for part in reads {
            self.privacy.note_read(part.clone());
        }
    }

    /// Keeps the response out of other shared caches, which do not know its key. An application
    /// may call it `public` only if the session had no part in it.
    pub(crate) fn mark(&self, response: &mut HeaderMap) {
        if self.privacy.is_private() || !Directives::of(response).is_for_everyone() {
            Privacy::make_private(response, false);
        }
    }
}
