//! The details of one sign-in.

use std::time::Duration;

use crate::error::{Error, Result};

const MAX_TEXT_SIZE: usize = 1024;

/// Who signs in, and how. For [`Session::sign_in`](crate::session::Session::sign_in), which also takes the
/// user alone.
#[derive(Clone, Debug)]
pub struct SignIn {
    pub(crate) user: String,
    pub(crate) label: Option<String>,
    pub(crate) remember_for: Option<Duration>,
    pub(crate) inherits: bool,
}

impl SignIn {
    /// `user` is the application's ID for the user: 1 to 1,024 bytes, compared exactly.
    pub fn new(user: impl Into<String>) -> Self {
        Self {
            user: user.into(),
            label: None,
            remember_for: None,
            inherits: false,
        }
    }

    /// Keeps this one sign-in for `lifetime`, in place of both of the layer's timeouts.
    #[must_use]
    pub fn remember_for(mut self, lifetime: Duration) -> Self {
        self.remember_for = Some(lifetime);
        self
    }

    /// Up to 1,024 bytes by which the user can tell this session in a [list](crate::session::Sessions::list),
    /// such as the name of the device.
    #[must_use]
    pub fn label(mut self, label: impl Into<String>) -> Self {
        self.label = Some(label.into());
        self
    }

    /// With `true`, a user who is signed in to this session already keeps that sign-in's label and
    /// stays remembered, for the whole time anew. What is set here comes first.
    ///
    /// It is for signing in again, as after a change of password.
    #[must_use]
    pub fn inherit(mut self, inherits: bool) -> Self {
        self.inherits = inherits;
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        if !(1..=MAX_TEXT_SIZE).contains(&self.user.len()) {
            return Err(Error::invalid_input("a user ID must have 1 to 1,024 bytes"));
        }
        if self.label.as_ref().map_or(0, String::len) > MAX_TEXT_SIZE {
            let message = "a session's label must have at most 1,024 bytes";
            return Err(Error::invalid_input(message));
        }
        if self.remember_for == Some(Duration::ZERO) {
            return Err(Error::config("`SignIn::remember_for` must not be zero"));
        }
        Ok(())
    }
}

impl From<String> for SignIn {
    fn from(user: String) -> Self {
        Self::new(user)
    }
}

impl From<&String> for SignIn {
    fn from(user: &String) -> Self {
        Self::new(user)
    }
}

impl From<&str> for SignIn {
    fn from(user: &str) -> Self {
        Self::new(user)
    }
}
