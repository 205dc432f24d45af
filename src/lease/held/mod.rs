//! A granted lease in this process: its guards, its renewal and the signal of its loss.

mod guard;
mod lease;
mod metrics;
#[cfg(feature = "testing")]
mod testing;
mod together;
mod watchdog;

pub(crate) use guard::LeaseGuard;
pub(crate) use lease::{DEFAULT_LEASE, FOREVER, Grant, Holding, LEASES, Lease};
pub(crate) use together::{Granted, take_together};
pub(crate) use watchdog::Watchdog;
