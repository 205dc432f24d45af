#![doc = manual!("waiting-room")]

// The `layer` finds out who a request's visitor is, and asks the `room`. Each question is one step at
// the `door` in Redis, which lets in whoever is next.

pub(crate) mod door;
mod layer;
mod room;

pub use layer::service::{Admission, WaitingRoomLayer, WaitingRoomService};
pub use room::{Entrance, Occupancy, Place, WaitingRoom};
