//! Reading many keys, with one call of a loader for those that are missing.
//!
//! A caller never waits for someone else's load while it holds a fill, since two callers with
//! overlapping keys would then wait for each other. It works in rounds: it loads the keys that
//! nobody else is loading, waits for one of the others, and then looks at the rest again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::{HashMap, HashMapExt};
use futures_util::future::{BoxFuture, join_all};
use futures_util::{FutureExt, StreamExt, stream};

use super::engine::{Engine, check_key};
use super::read::{Loaded, Loading};
use super::value::Value;
use crate::error::{Error, ErrorKind, Result};
use crate::store::{Entry, Fill, Turn, Waiter};

const MAX_KEYS: usize = 10_000;

/// How many keys of one call are with Redis at once. It is as many as a batcher sends at once.
const WINDOW: usize = 1024;

type Rows = Vec<(String, Value)>;
pub(super) type BatchLoad = Arc<dyn Fn(Vec<String>) -> Loading<'static, Rows> + Send + Sync>;

/// A key whose value has yet to be loaded or waited for.
struct Miss {
    key: String,
    has_stale_value: bool,
    /// Why its lookup failed.
    failure: Option<Error>,
    waiter: Waiter<Value>,
}

pub(super) fn check_keys(keys: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<String>> {
    let mut checked = Vec::new();
    for key in keys {
        if checked.len() == MAX_KEYS {
            let message = format!("`get_or_load_many` takes {MAX_KEYS} keys at most; split them");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        checked.push(check_key(key.as_ref())?.to_owned());
    }
    Ok(checked)
}

impl Engine {
    pub(super) fn get_or_load_many<'a>(
        self: &'a Arc<Self>,
        keys: &'a [String],
        load: BatchLoad,
    ) -> BoxFuture<'a, Result<Vec<Value>>> {
        Box::pin(async move {
            let mut distinct = Vec::with_capacity(keys.len());
            let mut positions = HashMap::with_capacity(keys.len());
            for key in keys.iter().map(String::as_str) {
                positions.entry(key).or_insert_with(|| {
                    distinct.push(key);
                    distinct.len() - 1
                });
            }
            let (mut values, mut due, mut misses) =
                (Vec::with_capacity(keys.len()), Vec::new(), Vec::new());
            for window in distinct.chunks(WINDOW) {
                for (&key, found) in window.iter().zip(self.look_up_many(window).await) {
                    values.push(match found {
                        Ok(Some(entry)) if self.config.serves_at_once(&entry) => {
                            if self.is_due_for_refresh(key, &entry) {
                                due.push(key.to_owned());
                            }
                            entry.value
                        }
                        found => {
                            misses.push(self.miss(key, found)?);
                            // It stays so only if the guard denies the key.
                            Value::default()
                        }
                    });
                }
            }
            if !due.is_empty() {
                self.spawn_refresh(Arc::clone(self).refresh_many(due, Arc::clone(&load)));
            }
            if !misses.is_empty() {
                let misses = self.without_denied(misses).await;
                for (key, value) in self.load_or_fall_back(misses, load).await? {
                    values[positions[key.as_str()]] = value;
                }
            }
            if distinct.len() < keys.len() {
                let value_of = |key: &String| values[positions[key.as_str()]].clone();
                values = keys.iter().map(value_of).collect();
            }
            Ok(values)
        })
    }

    fn miss(&self, key: &str, found: Result<Option<Entry<Value>>>) -> Result<Miss> {
        self.check_not_inside_loader(key)?;
        if let Err(error) = &found {
            self.tolerate(error)?;
        }
        Ok(Miss {
            key: key.to_owned(),
            has_stale_value: matches!(found, Ok(Some(_))),
            failure: found.err(),
            waiter: Waiter::new(),
        })
    }

    async fn without_denied(&self, misses: Vec<Miss>) -> Vec<Miss> {
        if self.config.guard.is_none() {
            return misses;
        }
        let kept = each(misses.into_iter().map(|miss| async move {
            let is_unknown = !miss.has_stale_value && miss.failure.is_none();
            (!is_unknown || !self.is_denied(&miss.key).await).then_some(miss)
        }));
        kept.await.into_iter().flatten().collect()
    }

    /// The soft timeout applies only if every key has a stale value. Otherwise the caller has to
    /// wait for the loader anyway.
    async fn load_or_fall_back(
        self: &Arc<Self>,
        misses: Vec<Miss>,
        load: BatchLoad,
    ) -> Result<Rows> {
        let is_leading = Arc::<AtomicBool>::default();
        if misses.is_empty() || !misses.iter().all(|miss| miss.has_stale_value) {
            return self.load_misses(misses, &load, &is_leading).await;
        }
        let keys = Vec::from_iter(misses.iter().map(|miss| miss.key.clone()));
        let fallback = async {
            let stale = each(keys.iter().map(|key| self.fallback(key))).await;
            let stale: Vec<_> = stale.into_iter().collect::<Option<_>>()?;
            Some(keys.iter().cloned().zip(stale).collect())
        };
        let (engine, flag) = (Arc::clone(self), Arc::clone(&is_leading));
        let loading = async move { engine.load_misses(misses, &load, &flag).await };
        self.with_soft_timeout(&keys[0], loading.boxed(), &is_leading, fallback)
            .await
    }

    /// Sets `is_leading` if it calls `load` itself.
    async fn load_misses(
        &self,
        mut pending: Vec<Miss>,
        load: &BatchLoad,
        is_leading: &AtomicBool,
    ) -> Result<Rows> {
        let (mut values, mut awaited) = (Rows::with_capacity(pending.len()), None);
        loop {
            // Whoever is overdue with one key is not waited for again with each of the others.
            let has_waited_enough =
                matches!(&awaited, Some((_, Some(Turn::Fill(fill)))) if fill.has_overtaken);
            let tries = pending
                .drain(..)
                .map(|miss| self.try_turn(miss, has_waited_enough));
            let turns = each(tries).await;

            let (mut ours, mut fills, mut outcomes) = (Vec::new(), Vec::new(), Vec::new());
            for (miss, turn) in awaited.take().into_iter().chain(turns) {
                match turn {
                    Some(Turn::Filled(entry)) => outcomes.push((miss, Ok(entry.value))),
                    Some(Turn::Failed(error)) => outcomes.push((miss, Err(error))),
                    Some(Turn::Fill(fill)) => {
                        fills.push((miss.key.clone(), fill));
                        ours.push(miss);
                    }
                    Some(Turn::Unsuitable) | None => pending.push(miss),
                }
            }
            is_leading.fetch_or(!fills.is_empty(), Relaxed);
            outcomes.extend(ours.into_iter().zip(self.load_batch(fills, load).await));
            let mut failed = Vec::new();
            for (miss, outcome) in outcomes {
                match outcome {
                    Err(error) if miss.has_stale_value => failed.push((miss.key, error)),
                    outcome => values.push((miss.key, outcome?)),
                }
            }
            let stale = failed.into_iter().map(|(key, error)| async {
                self.in_place_of(&key, error)
                    .await
                    .map(|value| (key, value))
            });
            for stale in each(stale).await {
                values.push(stale?);
            }
            if pending.is_empty() {
                return Ok(values);
            }
            awaited = Some(self.wait_for_turn(pending.remove(0)).await);
        }
    }

    async fn try_turn(
        &self,
        mut miss: Miss,
        has_waited_enough: bool,
    ) -> (Miss, Option<Turn<Value>>) {
        let (query, failure) = (self.query(&miss.key), miss.failure.as_ref());
        let turn = self
            .store
            .try_turn(query, &mut miss.waiter, failure, has_waited_enough)
            .await;
        (miss, turn)
    }

    async fn wait_for_turn(&self, miss: Miss) -> (Miss, Option<Turn<Value>>) {
        // Its flight may have ended during this caller's own load, with a value that was not stored.
        let (miss, mut turn) = self.try_turn(miss, false).await;
        if turn.is_none() {
            let (query, failure) = (self.query(&miss.key), miss.failure.as_ref());
            turn = Some(self.store.fill(query, b"", failure).await);
        }
        (miss, turn)
    }

    async fn refresh_many(self: Arc<Self>, keys: Vec<String>, load: BatchLoad) -> Result<()> {
        let fills = each(keys.iter().map(|key| self.begin_refresh(key))).await;
        let ours = keys.into_iter().zip(fills);
        let ours = Vec::from_iter(ours.filter_map(|(key, fill)| Some((key, fill?))));
        let outcomes = self.load_batch(ours, &load).await;
        outcomes
            .into_iter()
            .try_for_each(|outcome| outcome.map(drop))
    }

    /// Calls the loader once, and gives an outcome for each fill, in order.
    async fn load_batch(
        &self,
        fills: Vec<(String, Fill<Value>)>,
        load: &BatchLoad,
    ) -> Vec<Result<Value>> {
        if fills.is_empty() {
            return Vec::new();
        }
        let keys = Vec::from_iter(fills.iter().map(|(key, _)| key.clone()));
        let may_load = fills.iter().try_for_each(|(_, fill)| self.may_load(fill));
        let loading = async {
            may_load?;
            let loader = async { load(keys.clone()).await };
            in_order(&keys, self.call_loader(&keys, loader.boxed()).await?)
        };
        let mut rows = loading.await.map(Vec::into_iter);
        let finishes = fills.into_iter().map(|(key, fill)| {
            let loaded = match &mut rows {
                Ok(rows) => Ok(Loaded {
                    value: rows.next().flatten().unwrap_or_default(),
                    is_cacheable: true,
                }),
                Err(error) => Err(error.clone()),
            };
            async move { self.finish_load(fill, &key, loaded).await }
        });
        each(finishes).await
    }
}

/// A row under another spelling of its key would otherwise make the key count as absent.
fn in_order(keys: &[String], rows: Rows) -> Result<Vec<Option<Value>>> {
    let positions: HashMap<&String, usize> = keys.iter().zip(0..).collect();
    let mut values = vec![None; keys.len()];
    for (key, value) in rows {
        let message = match positions.get(&key).map(|&position| &mut values[position]) {
            Some(slot @ None) => {
                *slot = Some(value);
                continue;
            }
            Some(_) => "the loader gave two values for one key",
            None => {
                "the loader gave a key that it was not asked for; give each key back exactly as it came"
            }
        };
        return Err(Error::new(ErrorKind::Application, message));
    }
    Ok(values)
}

/// The outputs in order. It is not an `async fn`, whose future would hold the iterator's closure
/// and could then not be proved `Send`.
fn each<'a, F>(futures: impl Iterator<Item = F>) -> BoxFuture<'a, Vec<F::Output>>
where
    F: Future<Output: Send> + Send + 'a,
{
    match futures.size_hint() {
        // These futures are large, and this copies each only once.
        (_, Some(..=WINDOW)) => join_all(futures).boxed(),
        _ => (stream::iter(Vec::from_iter(futures))
            .buffered(WINDOW)
            .collect())
        .boxed(),
    }
}
