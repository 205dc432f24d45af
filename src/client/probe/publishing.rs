//! Finds out whether the server takes `PUBLISH`.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;

use super::info::hung_up;
use crate::client::gate::dedicated::Dedicated;
use crate::client::handle::Redis;
use crate::error::{Error, Result};

impl Redis {
    /// Fails on a proxy that hangs up on `PUBLISH`, before that can break a shared connection.
    pub(crate) async fn check_publishing(&self) -> Result<()> {
        let inspector = &self.topology().inspector;
        if self.is_cluster() || inspector.is_info_safe.load(Relaxed) {
            return Ok(());
        }
        let attempt = async || {
            let channel = format!("{}:probe1", self.prefix());
            let call = self.command_at("PUBLISH", &channel).arg((&channel, ""));
            match call
                .run_on::<()>(&mut Dedicated::default(), Duration::ZERO)
                .await
            {
                Err(error) if hung_up(&error) => Ok(true),
                Err(error) if error.is_outage() => Err(error.with_may_have_run(false)),
                _ => Ok(false),
            }
        };
        // A server that was restarting would not take a connection in between.
        let twice = async || Ok::<_, Error>(attempt().await? && attempt().await?);
        if *inspector
            .hangs_up_on_publish
            .get_or_try_init(twice)
            .boxed()
            .await?
        {
            return Err(Error::config(
                "this Redis, or its proxy, hangs up on PUBLISH",
            ));
        }
        Ok(())
    }
}
