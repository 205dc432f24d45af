//! Caching by a request's body, which gRPC calls and searches share.

use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use http::request::Parts;
use http_body::Body;

use super::config::Config;
use super::engine::Engine;
use super::forward::{Content, Origin};
use super::lookup::Lookup;
use crate::client::digest;
use crate::error::BoxError;
use crate::middleware::{Rejection, RequestBody, ResponseBody};

type Fingerprint = Arc<dyn Fn(&Parts, &[u8]) -> Option<Vec<u8>> + Send + Sync>;

/// Makes the lookup for a request whose whole body has been read.
type LookUp = fn(&Config, &mut Parts, &BodyKeying, &[u8]) -> Result<Option<Lookup>, Rejection>;

/// How a body becomes part of the key.
#[derive(Clone)]
pub(super) struct BodyKeying {
    pub(super) max_request_size: usize,
    pub(super) fingerprint: Option<Fingerprint>,
}

impl Default for BodyKeying {
    fn default() -> Self {
        Self {
            max_request_size: 64 * 1024,
            fingerprint: None,
        }
    }
}

impl BodyKeying {
    /// The text that stands for `content` in a key. `payload` is the part of it that a fingerprint
    /// can read, if there is one.
    pub(super) fn identify(
        &self,
        request: &Parts,
        content: &[u8],
        payload: Option<&[u8]>,
    ) -> String {
        let chosen = (self.fingerprint.as_ref()).and_then(|choose| choose(request, payload?));
        // The mark keeps a fingerprint apart from a request whose bytes happen to equal it.
        chosen.map_or_else(|| digest(content), |bytes| format!("f:{}", digest(bytes)))
    }

    /// Reads the whole body first, so that nobody ever waits for a request whose client is slow.
    pub(super) async fn serve<S, B, R>(
        self,
        engine: Arc<Engine>,
        mut inner: S,
        mut request: Parts,
        body: B,
        look_up: LookUp,
    ) -> Result<Response<ResponseBody<R>>, S::Error>
    where
        S: Origin<RequestBody<B>, R>,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
        R: Content,
    {
        let mut body = RequestBody::new(body);
        let lookup = match body.peek(self.max_request_size).await {
            Ok(Some(content)) => look_up(&engine.config, &mut request, &self, &content),
            Ok(None) => Ok(None),
            Err(error) => Err(error.into()),
        };
        match lookup {
            Ok(Some(lookup)) => {
                if let Some(response) = engine.local_hit(&lookup, &request) {
                    return Ok(response);
                }
                engine.serve(inner, lookup, request, body).await
            }
            Ok(None) => {
                let (outcome, personal) = engine.bypass(&mut request);
                let response = inner.call(engine.hand_over(request, body)).await?;
                let response = response.map(ResponseBody::inner);
                Ok(engine.conclude(response, outcome, personal.as_ref()))
            }
            Err(rejection) => Ok(engine.config.options.reject(&request, rejection)),
        }
    }
}
