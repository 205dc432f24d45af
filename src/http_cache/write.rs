//! Invalidation by unsafe methods (RFC 9111, section 4.4, and RFC 9875).

use std::sync::Arc;

use futures_util::future::{join, join_all};
use http::header::{CONTENT_LOCATION, LOCATION};
use http::request::Parts;
use http::{HeaderMap, Response, Uri};

use super::engine::Engine;
use super::lookup::{hosts, resource_key};
use super::policy::fields::{first, groups};
use super::report::Outcome;
use crate::error::Result;
use crate::middleware::{Protocol, ResponseBody, original_uri};

/// A request that may change its resource. If it ends without a response, as when the client
/// leaves, the change may have been made, and the resource is invalidated too.
pub(super) struct Write {
    engine: Arc<Engine>,
    target: Uri,
    host: Vec<u8>,
    is_answered: bool,
}

impl Write {
    pub(super) fn new(engine: &Arc<Engine>, request: &Parts) -> Self {
        Self {
            engine: Arc::clone(engine),
            target: original_uri(request).clone(),
            host: hosts(request).next().unwrap_or_default().to_vec(),
            is_answered: false,
        }
    }

    /// Invalidates before the client has the response, so that it reads its own write.
    pub(super) async fn answer<R>(mut self, response: Response<R>) -> Response<ResponseBody<R>> {
        self.is_answered = true;
        let mut response = response.map(ResponseBody::inner);
        let (options, status) = (&self.engine.settings.options, response.status());
        let mut outcome = Outcome::Method;
        if (status.is_success() || status.is_redirection())
            && let Err(error) = self.invalidate(response.headers()).await
        {
            outcome = Outcome::RedisFailed;
            if let Err(rejection) = options.tolerate(error) {
                response = options.reject(&Protocol::Http, rejection);
            }
        }
        self.engine.reporter.report(response, outcome)
    }

    async fn invalidate(&self, response: &HeaderMap) -> Result<()> {
        let Engine {
            settings, store, ..
        } = &*self.engine;
        let mut keys = vec![resource_key(settings, &self.target)];
        for name in [LOCATION, CONTENT_LOCATION] {
            let uri = first(response, name).and_then(|reference| self.resolve(reference));
            keys.extend(uri.map(|uri| resource_key(settings, &uri)));
        }
        keys.dedup();
        let groups: Vec<String> = groups(response, "cache-group-invalidation").collect();
        let by_key = join_all(keys.iter().map(|key| store.invalidate(key)));
        let by_group = join_all((!groups.is_empty()).then(|| store.invalidate_tags(&groups)));
        let (by_key, by_group) = join(by_key, by_group).await;
        by_key.into_iter().chain(by_group).collect()
    }

    /// `None` for a reference to another host.
    fn resolve(&self, reference: &[u8]) -> Option<Uri> {
        let reference = str::from_utf8(reference).ok()?;
        let path = self.target.path();
        let start = reference.split(['/', '?', '#']).next()?;
        let uri: Uri = match reference.as_bytes() {
            [b'/', b'/', ..] => format!("http:{reference}").parse().ok()?,
            [b'/', ..] => reference.parse().ok()?,
            _ if start.contains(':') => reference.parse().ok()?,
            [] | [b'?' | b'#', ..] => format!("{path}{reference}").parse().ok()?,
            _ => {
                let (mut directory, _) = path.rsplit_once('/')?;
                let mut rest = reference.trim_start_matches("./");
                while let Some(shorter) = rest.strip_prefix("../") {
                    (directory, rest) = (directory.rsplit_once('/').unwrap_or_default().0, shorter);
                }
                format!("{directory}/{rest}").parse().ok()?
            }
        };
        let host = uri.authority().map(|host| host.as_str().as_bytes());
        let is_own = host.is_none_or(|host| host.eq_ignore_ascii_case(&self.host));
        is_own.then_some(uri)
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        if !self.is_answered {
            let key = resource_key(&self.engine.settings, &self.target);
            // It is sent whether or not it is awaited.
            drop(self.engine.store.invalidate(&key));
        }
    }
}
