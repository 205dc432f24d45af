//! Makes one action of a double click, also when its requests reach different instances.

use std::time::Duration;

use super::address::action::{Action, Receipt};
use super::address::route::query_of;
use crate::client::{Keyspace, Redis, digest, millis};
use crate::error::Result;
use crate::runtime::sleep;

/// How long a repeat waits for an action whose instance may have died.
const PATIENCE: Duration = Duration::from_secs(60);
/// After this long, a repeat is meant as a new action.
const WINDOW: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Runs `work`, or gives the receipt of the request that came first with this action and `token`.
pub(super) async fn run(
    redis: &Redis,
    action: &Action,
    token: Option<&str>,
    work: impl Future<Output = Result<Receipt>>,
) -> Result<Receipt> {
    let Some(token) = token else {
        return work.await;
    };
    let key = Keyspace::new(redis, "action1", "once").key(digest(action.url() + token));
    loop {
        let claim = redis
            .command("SET", &key)
            .arg(("", "NX", "PX", millis(PATIENCE)));
        // An action may be the way out of a full Redis, so a refusal here does not stop it.
        if claim.run().await.unwrap_or(true) {
            break;
        }
        let noted: Option<String> = redis.command("GET", &key).run().await?;
        match noted.map(|it| serde_urlencoded::from_str(&it)) {
            Some(Ok(receipt)) => return Ok(receipt),
            _ => sleep(POLL_INTERVAL).await,
        }
    }
    let outcome = work.await;
    let note = match &outcome {
        Ok(receipt) => (redis.command("SET", &key)).arg((query_of(receipt), "PX", millis(WINDOW))),
        Err(_) => redis.command("DEL", &key),
    };
    let _ = note.run::<()>().await;
    outcome
}
