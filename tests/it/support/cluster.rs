//! A real Cluster of three masters.

use std::sync::Arc;

use redis_layers::testing::TestServer;

use super::{Admin, Backend, until};

const SLOTS: [std::ops::Range<u16>; 3] = [0..5461, 5461..10922, 10922..16384];

pub(crate) struct TestCluster {
    /// The three first masters, then any replica.
    nodes: Vec<Arc<TestServer>>,
}

impl TestCluster {
    /// No node is ever declared failed, however busy the machine is.
    pub(crate) fn start() -> Self {
        Self::form(3, "60000")
    }

    /// With a replica that takes over soon after the first master dies.
    pub(crate) fn with_replica() -> Self {
        let cluster = Self::form(4, "1500");
        let replica = cluster.node(3);
        replica.run(("CLUSTER", "REPLICATE", cluster.id(0)));
        until("the replica has caught up", || {
            replica.info("master_link_status") == Some("up".to_owned())
        });
        cluster.until_all(("CLUSTER", "NODES"), "slave");
        cluster
    }

    fn form(size: usize, node_timeout: &str) -> Self {
        #[rustfmt::skip]
        let arguments = [
            "--cluster-enabled", "yes",
            "--cluster-node-timeout", node_timeout,
            "--cluster-require-full-coverage", "no",
            "--repl-diskless-sync-delay", "0",
        ];
        let start = |_| Arc::new(TestServer::start_with(arguments).unwrap());
        let cluster = Self {
            nodes: (0..size).map(start).collect(),
        };
        for (node, slots) in cluster.nodes.iter().zip(SLOTS) {
            node.run(("CLUSTER", "ADDSLOTS", slots.collect::<Vec<u16>>()));
        }
        for (index, node) in cluster.nodes.iter().enumerate() {
            node.run(("CLUSTER", "SET-CONFIG-EPOCH", index + 1));
        }
        for (index, node) in cluster.nodes.iter().enumerate() {
            for other in &cluster.nodes[..index] {
                node.run(("CLUSTER", "MEET", "127.0.0.1", other.port()));
            }
        }
        for index in 0..size {
            cluster.until_all(("CLUSTER", "NODES"), &cluster.id(index));
        }
        cluster.until_all(("CLUSTER", "INFO"), "cluster_slots_ok:16384");
        cluster.until_all(("CLUSTER", "INFO"), "cluster_state:ok");
        cluster
    }

    fn until_all(&self, command: (&str, &str), text: &str) {
        for node in &self.nodes {
            until(text, || node.query::<String>(command).contains(text));
        }
    }

    pub(crate) fn backend(&self) -> Backend {
        let host = |node: &Arc<TestServer>| format!("127.0.0.1:{}", node.port());
        let hosts: Vec<String> = self.nodes.iter().map(host).collect();
        let url = format!("redis+cluster://{}", hosts.join(","));
        Backend::over(url, self.nodes.clone())
    }

    pub(crate) fn node(&self, index: usize) -> &TestServer {
        &self.nodes[index]
    }

    fn id(&self, index: usize) -> String {
        self.node(index).query(("CLUSTER", "MYID"))
    }

    pub(crate) fn slot_of(&self, key: &str) -> u16 {
        self.node(1).query(("CLUSTER", "KEYSLOT", key))
    }

    /// The index of the master that held `slot` at first.
    pub(crate) fn first_owner(slot: u16) -> usize {
        SLOTS.iter().position(|own| own.contains(&slot)).unwrap()
    }

    /// Marks a slot as moving from its first master to the next, and gives the two.
    pub(crate) fn begin_migration(&self, slot: u16) -> [&TestServer; 2] {
        let from = Self::first_owner(slot);
        let to = (from + 1) % 3;
        let (source, target) = (self.node(from), self.node(to));
        target.run(("CLUSTER", "SETSLOT", slot, "IMPORTING", self.id(from)));
        source.run(("CLUSTER", "SETSLOT", slot, "MIGRATING", self.id(to)));
        [source, target]
    }

    /// Moves a slot a key at a time, as resharding does.
    pub(crate) fn migrate(&self, slot: u16) {
        let [source, target] = self.begin_migration(slot);
        let next_key = || source.query::<Vec<String>>(("CLUSTER", "GETKEYSINSLOT", slot, 1));
        while let Some(key) = next_key().pop() {
            source.run(("MIGRATE", "127.0.0.1", target.port(), key, 0, 10_000));
        }
        // A target that has not heard of the source's latest epoch takes the slot with a lower one,
        // and gives it back at the source's next message. The two then redirect to each other for good.
        until("the nodes agree on the epoch", || {
            let epoch = |node: &Arc<TestServer>| {
                let info: redis::InfoDict = node.query(("CLUSTER", "INFO"));
                info.get::<u64>("cluster_current_epoch").unwrap()
            };
            let first = epoch(&self.nodes[0]);
            self.nodes[1..].iter().all(|node| epoch(node) == first)
        });
        let owner: String = target.query(("CLUSTER", "MYID"));
        for node in [target, source] {
            node.run(("CLUSTER", "SETSLOT", slot, "NODE", &owner));
        }
    }
}
