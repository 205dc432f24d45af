//! Which entry a request is for.
//!
//! A `lookup` is made of the request's `url` and `authority`, and for a `personal` entry of its user
//! and session. Logins and sessions that are `foreign` keep a response from being shared.

pub(super) mod authority;
pub(super) mod foreign;
pub(super) mod lookup;
pub(super) mod personal;
pub(super) mod url;
