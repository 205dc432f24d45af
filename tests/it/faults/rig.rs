//! The servers for each fault, and the fault itself.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Fault;
use crate::support::{
    Admin, Backend, FaultProxy, Link, StrictProxy, TestCluster, TestSentinel, Twemproxy, until,
};

/// How long a fault lasts: over twice the default deadline.
const SPAN: Duration = Duration::from_millis(1200);

/// Every write reaches the file before its reply, so a killed server loses nothing.
const PERSISTENT: &[&str] = &["--appendonly", "yes", "--appendfsync", "no"];

#[rustfmt::skip]
const SLOW_TO_LOAD: &[&str] = &[
    "--key-load-delay", "1000", "--rdbcompression", "no", "--aof-use-rdb-preamble", "yes",
];

pub(super) struct Rig {
    pub(super) backend: Backend,
    /// Blocks until the fault has come and gone. It owns the proxy or Sentinel, if there is one.
    pub(super) inject: Arc<dyn Fn() + Send + Sync>,
}

impl Rig {
    pub(super) async fn new(fault: Fault) -> Self {
        match fault {
            Fault::Restart => Self::on(Backend::private_with(PERSISTENT), |backend| {
                backend.server().kill();
                std::thread::sleep(SPAN);
                backend.server().restart().unwrap();
            }),
            Fault::Loading => Self::loading(),
            Fault::Freeze => Self::on(Backend::private(), |backend| {
                backend.server().freeze();
                std::thread::sleep(SPAN);
                backend.server().thaw();
            }),
            Fault::ScriptFlush | Fault::LeastAcl => Self::on(Backend::private(), |backend| {
                repeat(|| backend.run(("SCRIPT", "FLUSH")));
            }),
            Fault::OutOfMemory => Self::on(Backend::private(), |backend| {
                backend.run(("CONFIG", "SET", "maxmemory", 1));
                std::thread::sleep(SPAN);
                backend.run(("CONFIG", "SET", "maxmemory", 0));
            }),
            Fault::ReadOnly => Self::on(Backend::private(), |backend| {
                // A master that never answers, so that the data stays.
                let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
                let port = silent.local_addr().unwrap().port();
                backend.server().run(("REPLICAOF", "127.0.0.1", port));
                std::thread::sleep(SPAN);
                backend.server().run(("REPLICAOF", "NO", "ONE"));
            }),
            Fault::StrictHost => {
                let proxy = StrictProxy::to(&Backend::private()).await;
                Self::on(proxy.backend().clone(), move |_| {
                    proxy.shard();
                    std::thread::sleep(SPAN);
                })
            }
            Fault::Lua54 => Self::on(Backend::private().patient().on_lua54(), |_| {
                std::thread::sleep(SPAN);
            }),
            Fault::Twemproxy => {
                let proxy = Twemproxy::start();
                Self::on(proxy.backend(), move |_| {
                    repeat(|| proxy.shard(0).run(("SCRIPT", "FLUSH")));
                })
            }
            Fault::HalfOpen => Self::through_proxy(Link::HalfOpen).await,
            Fault::LostReply => Self::through_proxy(Link::LosingOneReply).await,
            Fault::Delay => Self::through_proxy(Link::Delayed(Duration::from_millis(50))).await,
            Fault::SentinelFailover => {
                let sentinel = TestSentinel::start();
                Self::on(sentinel.backend(), move |_| {
                    sentinel.master.kill();
                    sentinel.until_promoted();
                })
            }
            Fault::ClusterFailover => {
                let cluster = TestCluster::with_replica();
                Self::on(cluster.backend(), move |backend| {
                    cluster.node(0).kill();
                    until("the replica is a master", || backend.masters().count() == 3);
                })
            }
            Fault::SlotMigration => {
                let cluster = TestCluster::start();
                Self::on(cluster.backend(), move |backend| {
                    let keys = backend.keys();
                    let slots: BTreeSet<u16> =
                        keys.iter().map(|key| cluster.slot_of(key)).collect();
                    for &slot in &slots {
                        cluster.begin_migration(slot);
                    }
                    std::thread::sleep(SPAN);
                    slots.into_iter().for_each(|slot| cluster.migrate(slot));
                })
            }
        }
    }

    fn on(backend: Backend, inject: impl Fn(&Backend) + Send + Sync + 'static) -> Self {
        Self {
            backend: backend.clone(),
            inject: Arc::new(move || inject(&backend)),
        }
    }

    async fn through_proxy(link: Link) -> Self {
        let proxy = FaultProxy::to(&Backend::private()).await;
        Self::on(proxy.backend().clone(), move |_| {
            repeat(|| proxy.set(link));
            proxy.set(Link::Healthy);
        })
    }

    /// A restart that spends a second answering `LOADING`.
    fn loading() -> Self {
        let backend = Backend::private_with(&[PERSISTENT, SLOW_TO_LOAD].concat());
        // A server that loads looks at its clients after every 2 MiB.
        let ballast =
            "for key = 1, 1000 do redis.call('SETRANGE', 'ballast' .. key, 20000, '-') end";
        backend.run(("EVAL", ballast, 0));
        Self::on(backend, |backend| {
            // Each command in the log is delayed too, so the workloads' history must not be in it.
            backend.run("BGREWRITEAOF");
            until("the log is rewritten", || {
                backend.info("aof_rewrite_in_progress") == Some(0)
            });
            backend.server().restart().unwrap();
        })
    }
}

fn repeat(action: impl Fn()) {
    let start = Instant::now();
    while start.elapsed() < SPAN {
        action();
        std::thread::sleep(Duration::from_millis(40));
    }
}
