//! `Locker` on one key or on a hundred, beside pipelines of `SET NX` and of a script that unlocks.

use std::time::Duration;

use anyhow::{Result, ensure};
use redis_layers::lock::Locker;

use super::{Pair, Setting};
use crate::cost::UNLOCK;
use crate::operation::operation;

pub async fn locker(mut setting: Setting, wait: Duration) -> Result<Pair> {
    let count: u64 = setting.size.pick(1, 100);
    let keys = move |serial: u64| Vec::from_iter((0..count).map(|key| format!("{serial}-{key}")));
    let locker = Locker::new(&setting.redis, "a");
    let ours = operation(locker, move |locker, serial| async move {
        let keys = keys(serial);
        if let [key] = &keys[..] {
            return Ok(locker.lock(key, wait).await?.release().await?);
        }
        let guard = locker.lock_all(&keys, wait).await?;
        ensure!(keys.iter().all(|key| guard.fence(key).is_some()));
        Ok(guard.release().await?)
    });
    UNLOCK.load_async(&mut setting.plain).await?;
    let baseline = operation(setting.plain, move |mut plain, serial| async move {
        let (mut locks, mut unlocks) = (redis::pipe(), redis::pipe());
        for key in keys(serial) {
            locks.cmd("SET").arg((&key, serial, "NX", "PX", 30_000));
            unlocks
                .cmd("EVALSHA")
                .arg((UNLOCK.get_hash(), 1, &key, serial));
        }
        for pipeline in [locks, unlocks] {
            let done: Vec<bool> = pipeline.query_async(&mut plain).await?;
            ensure!(done.iter().all(|&is_done| is_done));
        }
        Ok(())
    });
    Ok(Pair::new(ours, baseline))
}
