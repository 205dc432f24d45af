#![doc = manual!("session")]

mod cache_headers;
mod config;
mod cookie;
mod cross_site;
#[cfg(feature = "axum08")]
mod current_user;
#[cfg(feature = "idempotency")]
mod detached;
mod fields;
mod handle;
#[cfg(feature = "tower-sessions015")]
mod import;
mod layer;
mod load;
#[cfg(feature = "tower-sessions015")]
mod migration;
mod record;
mod save;
mod service;
mod sign_in;
mod state;
mod store;
mod token;
#[cfg(feature = "tower-sessions015")]
mod tower_store;
mod transport;
mod users;
mod visit;

pub use self::cookie::{SameSite, SessionCookie};
#[cfg(feature = "axum08")]
pub use current_user::CurrentUser;
#[cfg(feature = "idempotency")]
pub(crate) use detached::saving_after;
pub use handle::Session;
pub use layer::SessionLayer;
#[cfg(feature = "tower-sessions015")]
pub use migration::Migration;
pub use service::SessionService;
pub use sign_in::SignIn;
#[cfg(feature = "tower-sessions015")]
pub use tower_store::TowerSessionStore;
pub use users::{SessionInfo, Sessions};
