//! The names in Redis of a key that the application gives to a limiter.

use smallvec::SmallVec;

use super::limiter::RateLimiter;
use super::share::{Share, Shares};
use super::twins::Twin;
use crate::client::digest;
use crate::middleware::{Hiding, Names, other_spelling};

/// A key as the application knows it.
pub(super) type Known = SmallVec<[u8; 32]>;

/// Puts each share under the names that layers count its key by.
pub(super) fn stored(known: impl IntoIterator<Item = (Share, Known)>) -> Shares {
    let mut shares = Shares::new();
    for (share, known) in known {
        let (limiter, spelled) = (&share.limiter, other_spelling(&known));
        let twin = |name: &[u8], is_in_clear| {
            let key = limiter.key_name(name);
            Box::new(Twin { key, is_in_clear })
        };
        let first = shares.len();
        let mut add = |name: &[u8], twin| {
            let mut named = share.renamed(limiter.key_name(name));
            (named.twin, named.is_repeat) = (twin, shares.len() > first);
            shares.push(named);
        };
        for spelling in std::iter::once(&known[..]).chain(spelled.as_deref()) {
            let layers = limiter
                .0
                .shared
                .layer_keys
                .stored_as(spelling, Hiding::Possible);
            if layers.is_empty() {
                let hidden = (Hiding::Possible.hides(false, spelling)).then(|| digest(spelling));
                add(spelling, hidden.map(|name| twin(name.as_bytes(), false)));
            }
            for likeliest in layers.iter().filter_map(|forms| forms.first()) {
                let clear = likeliest.other_name.as_deref().unwrap_or(spelling);
                let clear = Some(clear).filter(|clear| *clear != likeliest.name);
                add(&likeliest.name, clear.map(|name| twin(name, true)));
            }
        }
    }
    shares
}

/// Wherever a layer or a limiter may have counted `known`.
pub(super) fn all_names(limiter: &RateLimiter, known: &[u8]) -> Names {
    let layer_keys = &limiter.0.shared.layer_keys;
    let mut names = layer_keys.names(known, Hiding::Possible);
    let forms = layer_keys.stored_as(known, Hiding::Possible).into_iter();
    names.extend(forms.flatten().filter_map(|form| form.other_name));
    names.push(digest(known).into());
    names.sort_unstable();
    names.dedup();
    names
}
