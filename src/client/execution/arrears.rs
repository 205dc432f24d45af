//! Changes that Redis did not take, and that are made in the background until it does.
//!
//! A debt must be safe to pay twice, and late. Its owner asks [`Arrears::watch`] before each read,
//! and distrusts what the debt would have changed.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use super::retry::Backoff;
use crate::client::handle::{Redis, WeakRedis};
use crate::error::Result;
use crate::runtime::sleep;
use crate::shutdown::Owner;

const DEBTS_IN_CALL: usize = 128;

/// A refusal that is no outage, such as a missing permission, seldom ends soon.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// Keys on one master to which changes can be owed. It must not hold a [`Redis`].
pub(crate) trait Account: Send + Sync + 'static {
    const OWNER: Owner;

    /// Of a bounded size.
    type Debt: Clone + Eq + Hash + Send + Sync;

    /// The debt that makes all others needless, and takes their place when there are too many.
    fn everything() -> Self::Debt;

    fn pay(&self, redis: &Redis, debts: &[Self::Debt]) -> impl Future<Output = Result<()>> + Send;
}

pub(crate) struct Arrears<A: Account> {
    account: A,
    limit: usize,
    /// Whether a task is paying. Changed only under the lock, and read without it.
    is_owing: AtomicBool,
    ledger: Mutex<Ledger<A::Debt>>,
}

struct Ledger<D> {
    /// Each with the serial number of when it was last incurred.
    debts: HashMap<D, u64>,
    serial: u64,
    payments: u64,
}

/// What is owed during one read.
pub(crate) struct Owed<'a, A: Account> {
    arrears: &'a Arrears<A>,
    payments_before: u64,
}

impl<A: Account> Arrears<A> {
    pub(crate) fn new(account: A, limit: usize) -> Self {
        Self {
            account,
            limit,
            is_owing: AtomicBool::new(false),
            ledger: Mutex::new(Ledger {
                debts: HashMap::new(),
                serial: 0,
                payments: 0,
            }),
        }
    }

    /// The debts are paid while any clone of `redis` lives, and a shutdown waits for that.
    pub(crate) fn owe(self: &Arc<Self>, redis: &Redis, debts: impl IntoIterator<Item = A::Debt>) {
        let mut ledger = self.ledger.lock();
        ledger.serial += 1;
        let (serial, everything) = (ledger.serial, A::everything());
        for debt in debts {
            ledger.debts.insert(debt, serial);
            if ledger.debts.len() > self.limit || ledger.debts.contains_key(&everything) {
                ledger.debts = HashMap::from([(everything.clone(), serial)]);
            }
        }
        let is_paying = self.is_owing.swap(true, SeqCst);
        drop(ledger);
        if !is_paying {
            redis.spawn(A::OWNER, Arc::clone(self).pay_off(redis.downgrade()));
        }
    }

    /// Call it before a read. `None`, at the cost of one atomic load, if nothing is owed.
    pub(crate) fn watch(&self) -> Option<Owed<'_, A>> {
        self.is_owing.load(SeqCst).then(|| Owed {
            arrears: self,
            payments_before: self.ledger.lock().payments,
        })
    }

    async fn pay_off(self: Arc<Self>, redis: WeakRedis) {
        let mut backoff = Backoff::new();
        while let (Some((debts, serial)), Some(redis)) = (self.due(), redis.upgrade()) {
            let paid = self.account.pay(&redis, &debts).await;
            drop(redis);
            match paid {
                Ok(()) => self.strike_off(&debts, serial),
                Err(error) if error.is_outage() => backoff.pause().await,
                Err(_) => sleep(PAUSE_AFTER_REFUSAL).await,
            }
        }
    }

    /// Some debts, and the serial number as of which they are owed. `None` ends the paying.
    fn due(&self) -> Option<(Vec<A::Debt>, u64)> {
        let mut ledger = self.ledger.lock();
        if ledger.debts.is_empty() {
            ledger.debts.shrink_to_fit();
            self.is_owing.store(false, SeqCst);
            return None;
        }
        let debts = ledger.debts.keys().take(DEBTS_IN_CALL).cloned();
        Some((debts.collect(), ledger.serial))
    }

    /// A debt that was incurred again during its payment stays.
    fn strike_off(&self, paid: &[A::Debt], serial: u64) {
        let mut ledger = self.ledger.lock();
        ledger.payments += 1;
        for debt in paid {
            if ledger.debts.get(debt).is_some_and(|&last| last <= serial) {
                ledger.debts.remove(debt);
            }
        }
    }
}

impl<A: Account> Owed<'_, A> {
    /// False only if none of `debts` has been owed at any time since the watch began.
    pub(crate) fn may_include(&self, debts: impl IntoIterator<Item = A::Debt>) -> bool {
        let ledger = self.arrears.ledger.lock();
        let mut debts = debts.into_iter().chain([A::everything()]);
        ledger.payments != self.payments_before || debts.any(|it| ledger.debts.contains_key(&it))
    }
}
