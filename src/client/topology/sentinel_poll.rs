//! Keeps asking one Sentinel which server is the master.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, PushInfo, Value};
use tokio::sync::Notify;

use crate::client::connection::address::Address;
use crate::client::connection::connector::Connector;
use crate::client::failure;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{sleep, timeout};

/// Also the heartbeat of the connection to the Sentinel.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// What one Sentinel holds to be true.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Opinion {
    pub(crate) master: Address,
    /// Grows with each failover. 0 if the user may not run `SENTINEL MASTER`.
    pub(crate) epoch: u64,
}

pub(crate) struct Sentinel {
    connector: Connector,
    service: String,
    news: Arc<Notify>,
}

impl Sentinel {
    pub(crate) fn new(connector: Connector, service: &str) -> Self {
        Self {
            connector,
            service: service.to_owned(),
            news: Arc::default(),
        }
    }

    /// Makes [`watch`](Self::watch) ask without waiting for its next turn.
    pub(crate) fn ask_now(&self) {
        self.news.notify_one();
    }

    /// Reports every answer and every failure, for good.
    pub(crate) async fn watch(&self, report: impl Fn(Result<Opinion>) + Sync) {
        loop {
            let Err(error) = self.poll(&report).await;
            report(Err(error));
            sleep(RETRY_INTERVAL).await;
        }
    }

    async fn poll(&self, report: &(impl Fn(Result<Opinion>) + Sync)) -> Result<Infallible> {
        let news = Arc::clone(&self.news);
        let on_push = move |_: PushInfo| {
            news.notify_one();
            Ok::<(), Infallible>(())
        };
        let mut connection = self.connector.connect_subscriber(on_push).await?;
        // The Sentinel that leads a failover knows the new master from `+promoted-slave` on.
        let subscribing = connection.subscribe(&["+switch-master", "+promoted-slave"]);
        self.connector.answer(subscribing).await?;
        loop {
            report(Ok(self.ask(&mut connection).await?));
            let _ = timeout(POLL_INTERVAL, self.news.notified()).await;
        }
    }

    async fn ask(&self, connection: &mut MultiplexedConnection) -> Result<Opinion> {
        // In this order, a failover in between cannot give the old master the new epoch.
        let mut query = redis::pipe();
        for subcommand in ["master", "get-master-addr-by-name"] {
            query.cmd("SENTINEL").arg(subcommand).arg(&self.service);
        }
        let replies = connection.send_packed_commands(&query, 0, 2);
        let replies = <[Value; 2]>::try_from(self.connector.answer(replies).await?);
        let [state, address] = replies.map_err(|_| Error::unexpected_reply())?;
        let (label, service) = (&self.connector.label, &self.service);
        let (host, port) = match address {
            // An operator may be about to tell a new Sentinel what to monitor.
            Value::Nil => {
                let message = format!("the Sentinel at {label} knows no master named {service:?}");
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            Value::ServerError(refusal) if failure::is_unknown_command(&refusal) => {
                return Err(Error::config(format!("{label} is not a Sentinel")));
            }
            Value::ServerError(refusal) => return Err(failure::refused(refusal)),
            address => redis::from_redis_value(address).map_err(|_| Error::unexpected_reply())?,
        };
        let state = HashMap::<String, Value>::from_redis_value(state).unwrap_or_default();
        let epoch = state.get("config-epoch").map(u64::from_redis_value_ref);
        Ok(Opinion {
            master: Address { host, port },
            epoch: epoch.and_then(Result::ok).unwrap_or(0),
        })
    }
}
