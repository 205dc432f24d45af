//! Scenarios that call the library without HTTP.

mod bounds;
mod breaker;
mod contention;
mod crowds;
mod leaderboard;
mod limiter;
mod messages;

use anyhow::Result;
use tokio::task::JoinSet;

pub use bounds::{Weighed, bounds, subscriptions, weigh};
pub use breaker::breaker;
pub use contention::{Contended, contention};
pub use crowds::{presence, waiting_room};
pub use leaderboard::{LEADERBOARD_QUERIES, leaderboard};
pub use limiter::{lone_call, memory};
pub use messages::{Transport, messages};

const TASKS: u64 = 64;

/// Calls `work` with each number below `count`, from many tasks.
pub async fn in_parallel<F>(
    count: u64,
    work: impl Fn(u64) -> F + Clone + Send + 'static,
) -> Result<()>
where
    F: Future<Output = Result<()>> + Send,
{
    let mut tasks = JoinSet::new();
    for first in 0..TASKS {
        let work = work.clone();
        tasks.spawn(async move {
            for number in (first..count).step_by(TASKS as usize) {
                work(number).await?;
            }
            Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect()
}
