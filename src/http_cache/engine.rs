//! The state that all of a layer's requests share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Response;
use http::request::Parts;

use super::config::{Config, KIND};
use super::entry::Stored;
use super::key::lookup::Lookup;
use super::key::personal::Personal;
use super::status::{CacheStatus, Obstacle, Reporter};
use crate::client::digest;
use crate::middleware::Privacy;
use crate::store::Store;

pub(crate) struct Engine {
    pub(crate) config: Config,
    pub(crate) store: Store<Stored>,
    pub(crate) offline_passes: OfflinePasses,
    pub(crate) reporter: Reporter,
}

impl Engine {
    pub(crate) fn new(config: &Config) -> Arc<Self> {
        let name = &config.options.name;
        Arc::new(Self {
            store: Store::new(
                &config.redis,
                ("http_cache", KIND),
                name,
                &config.store,
                Stored::decode,
            ),
            offline_passes: OfflinePasses::new(),
            reporter: Reporter::new(&config.redis, name),
            config: config.clone(),
        })
    }

    /// Why a request cannot use the cache, and whether its response is one user's all the same.
    pub(crate) fn bypass(&self, request: &mut Parts) -> (CacheStatus, Option<Personal>) {
        let Some(user) = &self.config.user else {
            return (CacheStatus::Bypass, None);
        };
        let keys_taken = Privacy::keys_taken(&request.extensions);
        if !matches!(user.extract_if_present(request), Ok(Some(_))) {
            return (CacheStatus::BypassFor(Obstacle::NoUser), None);
        }
        let is_from_session = Privacy::keys_taken(&request.extensions) != keys_taken;
        let personal = Personal::new(Privacy::of(&mut request.extensions), is_from_session);
        let outcome = match personal.outer_reads() {
            None if !self.config.ignores_outer_session_use => {
                CacheStatus::BypassFor(Obstacle::Session)
            }
            _ => CacheStatus::Bypass,
        };
        (outcome, Some(personal))
    }

    pub(crate) fn conclude<B>(
        &self,
        mut response: Response<B>,
        outcome: CacheStatus,
        personal: Option<&Personal>,
    ) -> Response<B> {
        if let Some(personal) = personal {
            personal.mark(response.headers_mut());
        }
        self.reporter.report(response, outcome)
    }
}

/// How long a pass lasts at least.
pub(crate) const PASS_TTL: Duration = Duration::from_secs(10);

const MAX_PASSES: usize = 10_000;

/// The passes that are kept in the process while Redis is down, and when each was made.
///
/// A pass says that a URL's response could not be stored, so its requests do not wait for each other.
pub(crate) struct OfflinePasses(quick_cache::sync::Cache<String, Instant>);

impl OfflinePasses {
    pub(crate) fn new() -> Self {
        Self(quick_cache::sync::Cache::new(MAX_PASSES))
    }

    pub(crate) fn add(&self, lookup: &Lookup) {
        self.0.insert(pass_name(lookup), Instant::now());
    }

    pub(crate) fn has(&self, lookup: &Lookup) -> bool {
        let made = self.0.get(&pass_name(lookup));
        made.is_some_and(|made| made.elapsed() < PASS_TTL)
    }
}

fn pass_name(lookup: &Lookup) -> String {
    let query = lookup.query(&|_| true);
    digest([&[lookup.has_credentials.into()], query.key, query.partition].concat())
}
