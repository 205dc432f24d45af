//! The `Idempotency-Key` header.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};

use crate::client::digest;
use crate::middleware::stored_response::put_piece;
use crate::middleware::{Rejection, RejectionKind};

const MAX_CHARS: usize = 255;

/// The key of the request that is being run: an axum extractor, and a request extension on tonic
/// and hyper.
#[derive(Clone)]
pub struct IdempotencyKey {
    text: Arc<str>,
    scoped: Arc<str>,
    layer: Arc<str>,
}

crate::host_traits::axum_extractor!(
    IdempotencyKey,
    "the request has no `IdempotencyKey`: add `IdempotencyLayer` around this route, or extract an `Option` where the key is optional"
);

impl IdempotencyKey {
    pub(crate) fn new(text: String, scope: &[u8], layer: &Arc<str>) -> Self {
        Self {
            scoped: digest_of_both(scope, text.as_bytes()).into(),
            text: text.into(),
            layer: Arc::clone(layer),
        }
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        (&self.scoped, &self.layer) == (&other.scoped, &other.layer)
    }

    /// A key to call a handler without its layer. Equal texts give equal [`scoped`](Self::scoped) keys.
    #[cfg(feature = "testing")]
    pub fn for_test(text: &str) -> Self {
        Self::new(text.to_owned(), b"test", &"test".into())
    }

    /// The key as the client chose it, without quotes. Another caller may choose the same.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// 32 URL-safe characters that stand for the key, the caller, the method and the path.
    ///
    /// Put it in a unique column, or pass it to a payment provider as their idempotency key, so
    /// that the work is done once even if Redis loses its data.
    pub fn scoped(&self) -> &str {
        &self.scoped
    }
}

debug_fields!(IdempotencyKey, |it| scoped: it.scoped);

pub(crate) fn digest_of_both(first: &[u8], second: &[u8]) -> String {
    let mut both = Vec::with_capacity(first.len() + second.len() + 4);
    put_piece(&mut both, first);
    both.extend_from_slice(second);
    digest(both)
}

/// The key in the header `name`. It may be repeated, on several lines or joined by commas.
pub(crate) fn read(headers: &HeaderMap, name: &HeaderName) -> Result<Option<String>, Rejection> {
    let invalid = |why: &str| {
        let detail = format!("the {name} header {why}");
        Rejection::new(RejectionKind::InvalidRequest, detail)
    };
    let mut found = None;
    for line in headers.get_all(name) {
        let line = line.to_str();
        let mut rest = Some(line.map_err(|_| invalid("must be printable ASCII"))?);
        while let Some(list) = rest {
            let key;
            (key, rest) = first_item(list).ok_or_else(|| invalid("is quoted wrongly"))?;
            if !(1..=MAX_CHARS).contains(&key.len()) {
                return Err(invalid("must have 1 to 255 characters"));
            }
            if *found.get_or_insert_with(|| key.clone()) != key {
                return Err(invalid("must hold one key; quote a key that has a comma"));
            }
        }
    }
    Ok(found)
}

/// Bare text, or a string as in RFC 9651, and what follows the comma after it.
fn first_item(list: &str) -> Option<(String, Option<&str>)> {
    let Some(quoted) = list.trim_start().strip_prefix('"') else {
        let split = list.split_once(',');
        let (bare, rest) = split.map_or((list, None), |(bare, rest)| (bare, Some(rest)));
        return Some((bare.trim().to_owned(), rest));
    };
    let (mut key, mut chars) = (String::new(), quoted.chars());
    loop {
        match chars.next()? {
            '"' => break,
            '\\' => key.push(chars.next().filter(|next| matches!(next, '"' | '\\'))?),
            other => key.push(other),
        }
    }
    match chars.as_str().trim_start() {
        "" => Some((key, None)),
        rest => Some((key, Some(rest.strip_prefix(',')?))),
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn key_of(line: &str) -> Option<String> {
        let name = HeaderName::from_static("key");
        let headers = HeaderMap::from_iter([(name.clone(), HeaderValue::from_str(line).unwrap())]);
        read(&headers, &name).ok().flatten()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_quoted_key_is_read_back_also_when_repeated(key in r#"[ -~]{1,40}|[a", \\]{1,6}"#) {
            let quoted = format!("\"{}\"", key.replace('\\', r"\\").replace('"', "\\\""));
            prop_assert_eq!(key_of(&quoted), Some(key.clone()));
            prop_assert_eq!(key_of(&format!(" {quoted} , {quoted}")), Some(key));
            prop_assert_eq!(key_of(&quoted[..quoted.len() - 1]), None);
        }
    }
}
