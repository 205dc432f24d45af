//! The patterns together: stacked on each host, and in the examples.

mod example;
mod examples;
mod hosts;
mod shop;
