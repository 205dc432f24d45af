#![doc = manual!("codes")]

// A `link` or a `short` code is drawn from an `alphabet`, and its digest goes into its subject's
// record among the `records`. That one record decides who redeems it.

mod alphabet;
mod link;
pub(crate) mod records;
mod short;

pub use link::OneTimeLinks;
pub use short::{OneTimeCodes, Redemption};
