#![doc = manual!("session")]

// The `layer` finds a request's ID and begins a `visit`, which the handler uses through its `handle`.
// The visit loads from the `store` at first use and saves there before the response leaves. `users`
// lists and revokes sessions by user, and `tower` is all that knows of tower-sessions.

mod handle;
mod layer;
mod store;
#[cfg(feature = "tower-sessions015")]
mod tower;
mod users;
mod visit;

#[cfg(feature = "tower-sessions015")]
pub use self::tower::{migration::Migration, store::TowerSessionStore};
pub use handle::Session;
pub use handle::sign_in::SignIn;
pub use layer::builder::SessionLayer;
pub use layer::cookie::{SameSite, SessionCookie};
#[cfg(feature = "axum08")]
pub use layer::current_user::CurrentUser;
#[cfg(feature = "idempotency")]
pub(crate) use layer::detached::saving_after;
pub use layer::service::SessionService;
pub use users::{SessionInfo, Sessions};
