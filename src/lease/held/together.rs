//! Several names of one key, taken in turn and then held as one.

use std::time::Duration;

use futures_util::future::{BoxFuture, try_join_all};
use tokio::time::Instant;

use super::lease::{Grant, Holding};
use crate::error::Result;
use crate::lease::Kind;
use crate::naming::Names;
use crate::runtime::sleep_until;

pub(crate) struct Granted(pub(crate) Grant, pub(crate) Box<dyn Holding>);

struct Together(Vec<Box<dyn Holding>>);

/// Takes all `names` within `wait`. The fence is that of the name at `main`.
pub(crate) async fn take_together<F: Future<Output = Result<Granted>>>(
    kind: &'static Kind,
    (names, main): (Names, usize),
    (lease, wait): (Duration, Duration),
    take: impl Fn(Vec<u8>, Duration) -> F,
) -> Result<Granted> {
    let start = Instant::now();
    let (mut held, mut weakest, mut fence) = (Together(Vec::new()), None::<Grant>, 0);
    for (position, name) in names.into_iter().enumerate() {
        let mut taking = Box::pin(take(name, wait.saturating_sub(start.elapsed())));
        let Granted(grant, holding) = loop {
            let Some(earlier) = &mut weakest else {
                break taking.await?;
            };
            tokio::select! {
                taken = &mut taking => break taken?,
                () = sleep_until(earlier.requested_at + earlier.ttl / 3) => {}
            }
            *earlier = Grant::new(0, Instant::now(), lease);
            if !held.renew().await? {
                return Err(kind.too_late());
            }
        };
        held.0.push(holding);
        if position == main {
            fence = grant.fence;
        }
        let both = weakest.into_iter().chain([grant]);
        weakest = both.min_by_key(|grant| grant.trusted_until());
    }
    let grant = Grant {
        fence,
        has_waited: true,
        ..weakest.ok_or_else(|| kind.too_late())?
    };
    Ok(Granted(grant, Box::new(held)))
}

fn all(answers: Vec<BoxFuture<'static, Result<bool>>>) -> BoxFuture<'static, Result<bool>> {
    Box::pin(async { Ok(!try_join_all(answers).await?.contains(&false)) })
}

impl Holding for Together {
    fn renew(&self) -> BoxFuture<'static, Result<bool>> {
        all(self.0.iter().map(|holding| holding.renew()).collect())
    }

    fn release(self: Box<Self>) -> BoxFuture<'static, Result<bool>> {
        all(self.0.into_iter().map(Holding::release).collect())
    }
}
