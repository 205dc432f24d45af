//! Follows the master that Sentinel names.
//!
//! A demoted master keeps accepting writes for seconds, and they are all lost. So the handle
//! moves when a Sentinel announces the switch, not when the old master starts to refuse.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use redis::aio::MultiplexedConnection;
use redis::{ConnectionInfo, FromRedisValue, PushInfo, RedisResult};

use super::connector::Connector;
use super::endpoint::Address;
use super::failure;
use super::topology::{ALL_SLOTS, Topology};
use crate::error::{Error, Result};

/// Also the heartbeat of the connection to the Sentinel.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

pub(super) async fn follow(
    topology: Arc<Topology>,
    sentinels: Vec<ConnectionInfo>,
    service: String,
) {
    loop {
        let joining = sentinels
            .iter()
            .map(|sentinel| Box::pin(Sentinel::join(&topology, sentinel, &service)));
        match select_ok(joining).await.map(|(sentinel, _)| sentinel) {
            // Staying with one Sentinel keeps a slower one from sending us back to the old master.
            Ok(mut sentinel) => {
                while let Ok(master) = sentinel.master().await {
                    topology.update(Ok(vec![(ALL_SLOTS, master)]));
                    let news = topology.suspicion.notified();
                    let _ = tokio::time::timeout(POLL_INTERVAL, news).await;
                }
            }
            Err(error) => topology.update(Err(error)),
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

struct Sentinel<'a> {
    connector: Connector,
    connection: MultiplexedConnection,
    service: &'a str,
}

impl<'a> Sentinel<'a> {
    async fn join(topology: &Topology, server: &ConnectionInfo, service: &'a str) -> Result<Self> {
        let connector = Connector::new(server.clone(), topology.settings);
        let suspicion = Arc::clone(&topology.suspicion);
        let on_push = move |_: PushInfo| {
            suspicion.notify_one();
            Ok::<(), Infallible>(())
        };
        let mut connection = connector.connect_subscriber(on_push).await?;
        // The Sentinel that leads a failover knows the new master from `+promoted-slave` on.
        let subscribing = connection.subscribe(&["+switch-master", "+promoted-slave"]);
        answer(&connector, subscribing).await?;
        let mut sentinel = Self {
            connector,
            connection,
            service,
        };
        sentinel.master().await?;
        Ok(sentinel)
    }

    async fn master(&mut self) -> Result<Address> {
        let mut query = redis::cmd("SENTINEL");
        query.arg("get-master-addr-by-name").arg(self.service);
        let reply = answer(&self.connector, self.connection.send_packed_command(&query)).await?;
        let (host, port) = <(String, u16)>::from_redis_value(reply).map_err(|_| {
            Error::config(format!(
                "{} is not a Sentinel that knows a master named {:?}",
                self.connector.label, self.service
            ))
        })?;
        Ok(Address { host, port })
    }
}

async fn answer<T>(
    sentinel: &Connector,
    asking: impl Future<Output = RedisResult<T>>,
) -> Result<T> {
    let limit = sentinel.connect_timeout();
    tokio::time::timeout(limit, asking)
        .await
        .map_err(|_| failure::timed_out(&sentinel.label, limit))?
        .map_err(|cause| failure::cannot_connect(&sentinel.label, cause))
}
