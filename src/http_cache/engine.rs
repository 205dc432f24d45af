//! The state that all of a layer's requests share.

use std::sync::Arc;

use http::Response;
use http::request::Parts;

use super::config::Config;
use super::entry::Stored;
use super::passes::OfflinePasses;
use super::personal::Personal;
use super::report::{Obstacle, Outcome, Reporter};
use crate::middleware::Privacy;
use crate::store::Store;

pub(super) struct Engine {
    pub(super) config: Config,
    pub(super) store: Store<Stored>,
    pub(super) offline_passes: OfflinePasses,
    pub(super) reporter: Reporter,
}

impl Engine {
    pub(super) fn new(config: &Config) -> Arc<Self> {
        let name = &config.options.name;
        Arc::new(Self {
            store: Store::new(
                &config.redis,
                ("http_cache", "http1"),
                name,
                &config.store,
                Stored::decode,
            ),
            offline_passes: OfflinePasses::new(),
            reporter: Reporter::new(name),
            config: config.clone(),
        })
    }

    /// Why a request cannot use the cache, and whether its response is one user's all the same.
    pub(super) fn bypass(&self, request: &mut Parts) -> (Outcome, Option<Personal>) {
        let Some(user) = &self.config.user else {
            return (Outcome::Bypass, None);
        };
        let keys_taken = Privacy::keys_taken(&request.extensions);
        if !matches!(user.extract_if_present(request), Ok(Some(_))) {
            return (Outcome::BypassFor(Obstacle::NoUser), None);
        }
        let is_from_session = Privacy::keys_taken(&request.extensions) != keys_taken;
        let personal = Personal::new(Privacy::of(&mut request.extensions), is_from_session);
        let outcome = match personal.outer_reads() {
            None if !self.config.ignores_outer_session_use => Outcome::BypassFor(Obstacle::Session),
            _ => Outcome::Bypass,
        };
        (outcome, Some(personal))
    }

    pub(super) fn conclude<B>(
        &self,
        mut response: Response<B>,
        outcome: Outcome,
        personal: Option<&Personal>,
    ) -> Response<B> {
        if let Some(personal) = personal {
            personal.mark(response.headers_mut());
        }
        self.reporter.report(response, outcome)
    }
}
