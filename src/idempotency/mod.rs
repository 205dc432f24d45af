#![doc = manual!("idempotency")]

mod batch;
mod capture;
mod claim;
mod config;
mod key;
mod late;
mod layer;
mod payload;
mod records;
mod run;
mod service;

#[cfg(feature = "axum08")]
pub use crate::compat::axum_body::{AxumBodyLayer, AxumBodyService};
pub use key::IdempotencyKey;
pub use layer::IdempotencyLayer;
pub use service::IdempotencyService;
