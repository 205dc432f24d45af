//! Which server holds a key. Standalone, Sentinel and Cluster differ only in who updates this.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::node::Node;
use crate::client::connection::address::Address;
use crate::client::connection::connector::{Config, Connector};
use crate::client::connection::handshake::Target;
use crate::client::keyspace::slot_of;
use crate::client::probe::info::Inspector;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::Home;

pub(crate) const ALL_SLOTS: RangeInclusive<u16> = 0..=16383;

/// What a Cluster announces for a node that lacks the preferred kind of endpoint.
pub(crate) const UNKNOWN_HOST: &str = "?";

/// Slot ranges and their masters.
pub(crate) type Layout = Vec<(RangeInclusive<u16>, Address)>;

pub(crate) struct Topology {
    /// Sorted by slot. Empty until the first discovery.
    routes: ArcSwap<Vec<(RangeInclusive<u16>, Arc<Node>)>>,
    nodes: Mutex<HashMap<Address, Arc<Node>>>,
    /// The credentials and transport of discovered servers. `None` when there is only one.
    template: Option<Target>,
    discovery: watch::Sender<Option<Result<()>>>,
    /// Notified when the routes may be out of date.
    pub(crate) refresh: Arc<Notify>,
    pub(crate) inspector: Inspector,
    pub(crate) config: Config,
    pub(crate) home: Home,
    pub(crate) is_cluster: bool,
}

impl Topology {
    pub(crate) fn single(connector: Connector) -> Self {
        let topology = Self::new(None, connector.config, &connector.home, false);
        let node = Node::new(connector, Arc::clone(&topology.refresh));
        let routes = vec![(ALL_SLOTS, Arc::new(node))];
        topology.routes.store(Arc::new(routes));
        topology.discovery.send_replace(Some(Ok(())));
        topology
    }

    pub(crate) fn new(
        template: Option<Target>,
        config: Config,
        home: &Home,
        is_cluster: bool,
    ) -> Self {
        Self {
            routes: ArcSwap::default(),
            nodes: Mutex::default(),
            template,
            discovery: watch::Sender::new(None),
            refresh: Arc::default(),
            inspector: Inspector::default(),
            config,
            home: home.clone(),
            is_cluster,
        }
    }

    /// Always 0 outside a Cluster.
    pub(crate) fn slot(&self, key: &[u8]) -> u16 {
        if self.is_cluster { slot_of(key) } else { 0 }
    }

    pub(crate) async fn node_for(&self, slot: u16) -> Result<Arc<Node>> {
        self.home.visit()?;
        if let Some(node) = self.route(slot) {
            return Ok(node);
        }
        self.refresh.notify_one();
        let discovered = crate::runtime::timeout(self.config.timeout, self.discovered());
        Box::pin(discovered).await.unwrap_or(Ok(()))?;
        self.route(slot).ok_or_else(|| {
            let message = format!("no Redis master is known for slot {slot}");
            Error::new(ErrorKind::Unavailable, message)
        })
    }

    pub(crate) fn route(&self, slot: u16) -> Option<Arc<Node>> {
        let routes = self.routes.load();
        let (slots, node) = routes.get(routes.partition_point(|(slots, _)| *slots.end() < slot))?;
        slots.contains(&slot).then(|| Arc::clone(node))
    }

    /// Waits for the first attempt at discovery, and gives the outcome of the latest.
    pub(crate) async fn discovered(&self) -> Result<()> {
        let mut discovery = self.discovery.subscribe();
        let outcome = discovery.wait_for(Option::is_some).await;
        outcome.ok().and_then(|seen| seen.clone()).unwrap_or(Ok(()))
    }

    pub(crate) fn masters(&self) -> Vec<Arc<Node>> {
        let mut masters: Vec<Arc<Node>> = Vec::new();
        for (_, node) in self.routes.load().iter() {
            if !masters.iter().any(|known| Arc::ptr_eq(known, node)) {
                masters.push(Arc::clone(node));
            }
        }
        masters
    }

    /// The server at `address`, which a redirect may name before discovery has seen it.
    pub(crate) fn node_at(&self, address: &Address) -> Option<Arc<Node>> {
        if address.host == UNKNOWN_HOST {
            return self.guess_master(address.port);
        }
        let template = self.template.as_ref()?;
        let mut nodes = self.nodes.lock();
        let node = nodes.entry(address.clone()).or_insert_with(|| {
            let connector = Connector::new(template.at(address), self.config, &self.home);
            Arc::new(Node::new(connector, Arc::clone(&self.refresh)))
        });
        Some(Arc::clone(node))
    }

    /// For a redirect that gives only a port. A wrong guess costs another redirect.
    fn guess_master(&self, port: u16) -> Option<Arc<Node>> {
        let mut masters = self.masters();
        fastrand::shuffle(&mut masters);
        let port_of = |master: &Node| master.server().connector.address().map(|at| at.port);
        (masters.into_iter()).max_by_key(|master| port_of(master) == Some(port))
    }

    /// How discovered servers are reached. `None` when there is only one.
    pub(crate) fn template(&self) -> Option<&Target> {
        self.template.as_ref()
    }

    /// After a failure the old routes stay: the masters may be fine.
    pub(crate) fn update(&self, layout: Result<Layout>) {
        let outcome = layout.map(|mut layout| {
            layout.sort_by_key(|(slots, _)| *slots.start());
            let routes = layout
                .iter()
                .filter_map(|(slots, address)| Some((slots.clone(), self.node_at(address)?)));
            self.routes.store(Arc::new(routes.collect()));
            self.nodes.lock().retain(|address, node| {
                let is_master = layout.iter().any(|(_, master)| master == address);
                if !is_master {
                    tracing::debug!(server = %node.server().connector.label, "no longer a master");
                    node.retired.cancel();
                }
                is_master
            });
        });
        // Operations that wait for a route fail with this, and none of them was sent.
        let outcome = outcome.map_err(|error| error.with_may_have_run(false));
        let was_failing = matches!(*self.discovery.borrow(), Some(Err(_)));
        if let (Err(cause), false) = (&outcome, was_failing) {
            tracing::warn!(%cause, "cannot find out which Redis servers are masters");
        }
        self.discovery.send_replace(Some(outcome));
    }
}

/// Of the errors of several servers, the one to report. It is `Config` only if all are, since any
/// server that is merely down may yet give the answer.
pub(crate) fn most_hopeful(errors: impl IntoIterator<Item = Error>) -> Error {
    let errors = errors.into_iter();
    let hopeful = errors.min_by_key(|error| error.kind() == ErrorKind::Config);
    hopeful.unwrap_or_else(|| Error::config("the URL names no server"))
}
