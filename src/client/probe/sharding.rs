//! Whether one address hides several shards, and so which keys may meet in one command.
//!
//! A proxy may send a script to the shard of its first key without any error, and a lock on another
//! of its keys would then be taken on the wrong shard. So keys with different hash tags are kept
//! apart until the server has shown that one process serves them all.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use redis::{Pipeline, Value};

use crate::client::failure;
use crate::client::gate::server::Server;
use crate::client::keyspace::hash_tag;
use crate::client::topology::routes::Topology;
use crate::error::Result;
use crate::runtime::sleep;

const IDENTIFY: &str = include_str!("identify.lua");

/// With two shards, the chance that this many tags all go to one is below one in a billion.
const PROBED_TAGS: usize = 32;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

/// What is known holds for one generation of connections: the next may reach another server.
pub(crate) struct Sharding {
    prefix: String,
    /// The generation in which the server was found to be a single one.
    single_in: AtomicU64,
    /// The generation that has been probed, or is being.
    probed_in: AtomicU64,
    has_refused_a_mix: AtomicBool,
    hasher: RandomState,
}

impl Sharding {
    pub(crate) fn new(prefix: &str) -> Arc<Self> {
        Arc::new(Self {
            prefix: prefix.to_owned(),
            single_in: AtomicU64::new(0),
            probed_in: AtomicU64::new(0),
            has_refused_a_mix: AtomicBool::new(false),
            hasher: RandomState::new(),
        })
    }

    /// For good, whatever a probe or the setting says.
    pub(crate) fn note_cross_slot_refusal(&self) {
        if !self.has_refused_a_mix.swap(true, Relaxed) {
            tracing::warn!("Redis has several shards; commands no longer mix hash tags");
        }
    }

    /// Not the slot: a proxy has a hash of its own, which parts tags that share a slot.
    pub(crate) fn group_of(&self, key: &[u8]) -> u64 {
        self.hasher.hash_one(hash_tag(key))
    }

    /// Starts a probe if the connections have changed since the last one.
    pub(crate) fn mixes_tags(self: &Arc<Self>, topology: &Topology) -> bool {
        if topology.is_cluster || self.has_refused_a_mix.load(Relaxed) {
            return false;
        }
        if let Some(is_sharded) = topology.config.is_sharded {
            return !is_sharded;
        }
        let Some(node) = topology
            .route(0)
            .filter(|node| node.server().generation() != 0)
        else {
            return false;
        };
        let generation = node.server().generation();
        if self.probed_in.load(Relaxed) != generation
            && self.probed_in.swap(generation, Relaxed) != generation
        {
            let sharding = Arc::clone(self);
            (topology.home).run(Box::pin(async move { sharding.probe(node.server()).await }));
        }
        self.single_in.load(Relaxed) == generation
    }

    pub(crate) async fn probe(&self, server: &Server) {
        let generation = server.generation();
        self.probed_in.store(generation, Relaxed);
        match self.is_single(server).await {
            // A probe that ends late must not undo the one of a later generation.
            Ok(true) if server.generation() == generation => {
                self.single_in.store(generation, Relaxed);
            }
            Ok(_) => {}
            Err(_) => {
                sleep(PAUSE_AFTER_FAILURE).await;
                self.probed_in.store(0, Relaxed);
            }
        }
    }

    async fn is_single(&self, server: &Server) -> Result<bool> {
        let key = |tag| format!("{}:probe1:{{{tag}}}", self.prefix);
        let keys = Vec::from_iter((0..PROBED_TAGS).map(key));
        let mut probe = Pipeline::new();
        for key in &keys {
            probe.cmd("EVAL").arg((IDENTIFY, 1, key));
        }
        probe.cmd("EVAL").arg((IDENTIFY, keys.len(), &keys));
        let names = server.exchange(&probe, server.deadline()).await?;
        for name in &names {
            if let Value::ServerError(refusal) = name
                && let error = failure::refused(refusal.clone())
                && error.is_outage()
            {
                return Err(error);
            }
        }
        let is_first = |name| matches!(name, &Value::BulkString(_)) && Some(name) == names.first();
        Ok(names.iter().all(is_first))
    }
}
