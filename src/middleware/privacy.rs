//! Tells a cache that a response was built from one user's data.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::Extensions;

/// A flag that the layers around one request share, whichever of them is outermost.
///
/// `Cache-Control: private` is not enough: a cache inside the session layer sees the response
/// before that header is added.
#[derive(Clone, Debug, Default)]
pub(crate) struct Privacy(Arc<AtomicBool>);

impl Privacy {
    /// The request's flag, added if this is the first layer to ask.
    pub(crate) fn of(extensions: &mut Extensions) -> Self {
        extensions.get_or_insert_default::<Self>().clone()
    }

    pub(crate) fn mark_private(&self) {
        self.0.store(true, Ordering::Release);
    }

    pub(crate) fn is_private(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}
