//! Lines in Redis: taking a key at once or in order of arrival, and leaving nothing behind.
//!
//! The `lines` of one name issue a `ticket` for each attempt. `waiting` presents it until it holds its
//! key, and each step goes to the `script` in a batch.

mod lines;
mod script;
mod ticket;
mod waiting;

pub(crate) use lines::Lines;
pub(crate) use script::{Action, Answer, LineScript, Request};
pub(crate) use ticket::{Ticket, TicketGuard};
pub(crate) use waiting::acquire;
