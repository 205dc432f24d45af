//! What a handle cannot choose: the application's runtimes, and the host of its Redis.

mod hosts;
mod runtimes;
mod uses;
