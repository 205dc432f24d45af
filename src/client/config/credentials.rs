//! Credentials that change while the application runs.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, stream};
use redis::{BasicAuth, RedisResult, StreamingCredentialsProvider};
use tokio::sync::{Notify, watch};

use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::runtime::{sleep, timeout};

/// For credentials that do not say when they expire.
const DEFAULT_REFRESH_INTERVAL: Duration = Duration::from_secs(60);

/// Keeps a server that refuses every connection from flooding the provider.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_secs(1);

const PROVIDER_TIMEOUT: Duration = Duration::from_secs(30);

/// A user name and a password or token, as the provider given to
/// [`RedisBuilder::credentials`](crate::RedisBuilder::credentials) returns them.
#[derive(Clone)]
pub struct Credentials {
    username: String,
    password: String,
    lifetime: Option<Duration>,
}

impl Credentials {
    /// On a server that has only a password, the user is `default`.
    pub fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self {
            username: username.into(),
            password: password.into(),
            lifetime: None,
        }
    }

    /// How much longer they are valid. The provider is asked again after half of it, instead of
    /// after a minute.
    #[must_use]
    pub fn expires_in(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    fn refresh_interval(&self) -> Duration {
        self.lifetime
            .map_or(DEFAULT_REFRESH_INTERVAL, |lifetime| lifetime / 2)
    }
}

debug_fields!(Credentials, |it| username: it.username, expires_in: it.lifetime);

type Fetch = dyn Fn() -> BoxFuture<'static, Result<Credentials, BoxError>> + Send + Sync;

/// The application's function. Its panics are caught, so it leaves the builder unwind safe.
pub(crate) struct Provider(AssertUnwindSafe<Box<Fetch>>);

impl Provider {
    pub(crate) fn new<F>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Arc<Self>
    where
        F: Future<Output = Result<Credentials, BoxError>> + Send + 'static,
    {
        Arc::new(Self(AssertUnwindSafe(Box::new(move || fetch().boxed()))))
    }

    async fn fetch(&self) -> Result<Credentials> {
        let fetching = AssertUnwindSafe(async { (self.0.0)().await }).catch_unwind();
        let cause: BoxError = match timeout(PROVIDER_TIMEOUT, fetching).await {
            Ok(Ok(Ok(credentials))) => return Ok(credentials),
            Ok(Ok(Err(cause))) => cause,
            Ok(Err(_)) => "it panicked".into(),
            Err(_) => format!("no answer within {PROVIDER_TIMEOUT:?}").into(),
        };
        let message = "the credentials provider failed";
        Err(Error::caused_by(ErrorKind::Unavailable, message, cause).with_may_have_run(false))
    }
}

/// A provider's latest answer, which all connections of a handle share.
#[derive(Clone, Default)]
pub(crate) struct CredentialsCache {
    latest: watch::Sender<Latest>,
    refused: Arc<Notify>,
}

#[derive(Default)]
struct Latest {
    /// They outlast a failure of the provider, since they may still be valid.
    credentials: Option<Credentials>,
    failure: Option<Error>,
    /// How often the provider has been asked.
    version: u64,
}

impl CredentialsCache {
    pub(crate) async fn keep_fresh(self, provider: Arc<Provider>) {
        loop {
            let fetched = provider.fetch().await;
            let interval = (fetched.as_ref()).map_or(Duration::ZERO, Credentials::refresh_interval);
            if let (Err(cause), None) = (&fetched, &self.latest.borrow().failure) {
                tracing::warn!(%cause, "cannot renew the credentials for Redis; trying again");
            }
            self.latest.send_modify(|latest| {
                latest.version += 1;
                latest.failure = fetched.as_ref().err().cloned();
                latest.credentials = fetched.ok().or(latest.credentials.take());
            });
            // A refusal from before this answer is no reason to ask again.
            self.refused.notified().now_or_never();
            sleep(MIN_REFRESH_INTERVAL).await;
            let rest = interval.saturating_sub(MIN_REFRESH_INTERVAL);
            let _ = timeout(rest, self.refused.notified()).await;
        }
    }

    /// Waits for the provider's first answer, and gives the version of the latest.
    pub(crate) async fn ready(&self) -> Result<u64> {
        let outcome = self.newer_than(0).await;
        let latest = self.latest.borrow();
        match (outcome, &latest.credentials) {
            (Err(failure), None) => Err(failure),
            _ => Ok(latest.version),
        }
    }

    pub(crate) fn password_is(&self, test: impl Fn(&str) -> bool) -> bool {
        (self.latest.borrow().credentials.as_ref()).is_some_and(|it| test(&it.password))
    }

    /// Waits for credentials to replace those of `version`, which Redis refused.
    pub(crate) async fn replace(&self, version: u64) -> Result<()> {
        if self.latest.borrow().version == version {
            self.refused.notify_one();
        }
        self.newer_than(version).await
    }

    async fn newer_than(&self, version: u64) -> Result<()> {
        let mut answers = self.latest.subscribe();
        let latest = answers.wait_for(|latest| latest.version > version).await;
        let failure = latest.ok().and_then(|latest| latest.failure.clone());
        failure.map_or(Ok(()), Err)
    }
}

/// The redis crate logs in with the first item, and sends `AUTH` for each later one for as long as
/// the connection lives. Unchanged credentials are sent too, in case Redis did not know them yet.
impl StreamingCredentialsProvider for CredentialsCache {
    fn subscribe(&self) -> Pin<Box<dyn Stream<Item = RedisResult<BasicAuth>> + Send>> {
        let mut answers = self.latest.subscribe();
        answers.mark_changed();
        Box::pin(stream::unfold(answers, |mut answers| async move {
            loop {
                answers.changed().await.ok()?;
                let credentials = answers.borrow_and_update().credentials.clone();
                if let Some(credentials) = credentials {
                    let auth = BasicAuth::new(credentials.username, credentials.password);
                    return Some((Ok(auth), answers));
                }
            }
        }))
    }
}
