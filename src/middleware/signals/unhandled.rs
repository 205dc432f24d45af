//! Tells a layer that an inner one has answered without calling the handler.

use std::sync::Arc;

use http::Extensions;

/// A layer that cares puts this in the request, and finds it in such a response.
///
/// It stands for one request. So a refusal that the handler met in a call of its own, after it had
/// begun its work, does not pass for one that came before the handler.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unhandled(Arc<()>);

impl Unhandled {
    pub(crate) fn watch(request: &mut Extensions) -> Self {
        request.get_or_insert_default::<Self>().clone()
    }

    /// What to put in the response, if an outer layer is watching.
    pub(crate) fn of(request: &Extensions) -> Option<Self> {
        request.get().cloned()
    }

    pub(crate) fn mark(this: Option<Self>, response: &mut Extensions) {
        if let Some(this) = this {
            response.insert(this);
        }
    }

    pub(crate) fn is_in(&self, response: &Extensions) -> bool {
        (response.get::<Self>()).is_some_and(|found| Arc::ptr_eq(&found.0, &self.0))
    }
}
