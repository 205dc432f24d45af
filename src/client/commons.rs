//! State that all objects of one name on one handle share, whether or not they are clones.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::keyspace::KeyName;

#[derive(Default)]
pub(crate) struct Commons(Mutex<HashMap<(TypeId, KeyName), Weak<dyn Any + Send + Sync>>>);

impl Commons {
    /// The `T` that belongs to `key`. It is made anew if nobody holds it.
    pub(crate) fn get<T: Any + Send + Sync>(
        &self,
        key: &KeyName,
        make: impl FnOnce() -> T,
    ) -> Arc<T> {
        let (mut all, name) = (self.0.lock(), (TypeId::of::<T>(), key.clone()));
        if let Some(Ok(held)) = all.get(&name).and_then(Weak::upgrade).map(Arc::downcast) {
            return held;
        }
        if all.len() == all.capacity() {
            all.retain(|_, other| other.strong_count() > 0);
        }
        let made = Arc::new(make());
        all.insert(name, Arc::<T>::downgrade(&made));
        made
    }
}
