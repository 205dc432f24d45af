//! How a pattern's work becomes commands.
//!
//! A `call` builds one command or `script`, and `dispatch` takes it to its master and through any
//! redirects. Before that, a pattern may `coalesce` equal ones.
//! After a failure it may `retry`, or leave the change in `arrears`. The application's own
//! commands come in through `user_commands`.

pub(super) mod arrears;

pub(super) mod call;
pub(super) mod coalesce;
pub(super) mod dispatch;
pub(super) mod retry;
pub(super) mod script;
pub(super) mod user_commands;
