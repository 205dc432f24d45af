//! Reads a request's session, which a [`PrefetchLayer`] may have begun.

use std::sync::Arc;

use futures_util::TryFutureExt;
use tokio::time::Instant;

use super::builder::SessionLayer;
use super::config::Config;
use crate::error::Result;
use crate::middleware::prefetch::{self, Prefetch, PrefetchLayer};
use crate::session::store::record::Record;
use crate::session::store::token::{Token, Verifier};

/// What is stored where a token points, and when Redis was asked for it.
type Reading = (Option<Record>, Instant);

impl PrefetchLayer {
    /// Also reads the session that a request names for `sessions`.
    #[must_use]
    pub fn session(self, sessions: &SessionLayer) -> Self {
        let (config, store) = (
            Arc::clone(&sessions.config),
            sessions.config.sessions.store(),
        );
        self.with(
            store.redis.clone(),
            store.keyspace.root(),
            move |request, _| {
                let transport = config.checked.as_ref().ok()?;
                let token = transport.read(&request.headers).into_iter().next()?;
                let (name, config) = (token.reveal().into(), Arc::clone(&config));
                let read = async move { config.read_now(&token, &token.verifier()).await };
                Some(Prefetch::new(name, read))
            },
        )
    }
}

impl Config {
    pub(crate) fn read(
        &self,
        token: &Token,
        verifier: &Verifier,
    ) -> impl Future<Output = Result<Reading>> {
        let store = self.sessions.store();
        prefetch::unless_begun(
            (&store.redis, store.keyspace.as_ref()),
            || (token.reveal().into(), 0),
            || self.read_now(token, verifier),
        )
    }

    fn read_now(
        &self,
        token: &Token,
        verifier: &Verifier,
    ) -> impl Future<Output = Result<Reading>> {
        let (loader, asked_at) = (&self.sessions.store().loader, Instant::now());
        (loader.read(token, verifier, self.renewal_interval()))
            .map_ok(move |record| (record, asked_at))
    }
}
