//! Lets a locker, a semaphore or a limiter mean the same by a key as the layers of its name do.

use std::sync::{Arc, Weak};

use parking_lot::RwLock;
use smallvec::SmallVec;

use super::{Hiding, other_spelling};
use crate::client::{Keyspace, Redis};

/// A key as it stands in a name in Redis.
#[derive(Clone, PartialEq)]
pub(crate) struct StoredKey {
    pub(crate) name: Vec<u8>,
    /// The same key with its secret in clear, or the reverse. Layers use one and plain types the
    /// other, so whatever Redis has under this name counts too. Nothing is begun there.
    pub(crate) other_name: Option<Vec<u8>>,
}

/// How a layer names its keys.
pub(crate) trait LayerKey: Send + Sync {
    /// What a request with the key `known` may be stored as, the likeliest first. There are
    /// several where either side of an `or` could have given it.
    fn stored_as(&self, known: &[u8], hiding: Hiding) -> Vec<StoredKey>;
}

/// The keys of the layers that have one name on one handle.
#[derive(Default)]
pub(crate) struct LayerKeys(RwLock<Vec<Weak<dyn LayerKey>>>);

/// The names in Redis of one key, without repeats, in the order of their bytes.
pub(crate) type Names = SmallVec<[Vec<u8>; 1]>;

impl LayerKeys {
    pub(crate) fn of(redis: &Redis, keyspace: &Keyspace) -> Arc<Self> {
        redis.commons().get(&keyspace.root(), Self::default)
    }

    /// The key counts for as long as the result lives.
    pub(crate) fn add<K: LayerKey + 'static>(&self, key: K) -> Arc<K> {
        let (key, mut all) = (Arc::new(key), self.0.write());
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::<K>::downgrade(&key));
        key
    }

    /// What each layer may store `known` as, the likeliest first. Layers that never do are left out.
    pub(crate) fn stored_as(&self, known: &[u8], hiding: Hiding) -> Vec<Vec<StoredKey>> {
        let all = self.0.read();
        let forms = (all.iter().filter_map(Weak::upgrade)).map(|key| key.stored_as(known, hiding));
        forms.filter(|forms| !forms.is_empty()).collect()
    }

    /// `known` as it is written, as a URL's key spells it, and as any layer may store either.
    pub(crate) fn names(&self, known: &[u8], hiding: Hiding) -> Names {
        let mut names = Names::from_iter([known.to_vec()]);
        names.extend(other_spelling(known));
        for spelling in 0..names.len() {
            let forms = self.stored_as(&names[spelling], hiding);
            names.extend(forms.into_iter().flatten().map(|form| form.name));
        }
        names.sort_unstable();
        names.dedup();
        names
    }
}
