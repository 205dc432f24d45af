//! Where a server is, and the names that its certificate may carry.

use std::collections::HashMap;

use parking_lot::Mutex;
use redis::{ConnectionAddr, ConnectionInfo};

/// A TCP address, as Cluster and Sentinel report them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    /// `None` for a Unix socket.
    pub(crate) fn of(server: &ConnectionInfo) -> Option<Self> {
        match server.addr() {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                Some(Self {
                    host: host.clone(),
                    port: *port,
                })
            }
            _ => None,
        }
    }

    /// This address, with the credentials and transport of `template`.
    pub(crate) fn like(&self, template: &ConnectionInfo) -> ConnectionInfo {
        let mut address = template.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            (*host, *port) = (self.host.clone(), self.port);
        }
        template.clone().set_addr(address)
    }
}

/// Cluster nodes and Sentinels announce IP addresses by default, while certificates name hosts.
#[derive(Default)]
pub(crate) struct ServerNames {
    /// The application's choice, which rules out every other name.
    required: Option<String>,
    /// The hosts of the URL. Whoever can prove to be one of them is trusted anyway.
    seeds: Vec<String>,
    announced: Mutex<HashMap<Address, String>>,
}

impl ServerNames {
    pub(crate) fn new(required: Option<String>, seeds: Vec<String>) -> Self {
        Self {
            required,
            seeds,
            announced: Mutex::default(),
        }
    }

    /// Replaces the hostnames that a Cluster's nodes announce beside their addresses.
    pub(crate) fn announce(&self, hostnames: HashMap<Address, String>) {
        *self.announced.lock() = hostnames;
    }

    /// At least one name, the likeliest first.
    pub(crate) fn of(&self, server: &Address) -> Vec<String> {
        if let Some(name) = &self.required {
            return vec![name.clone()];
        }
        let mut names = Vec::from_iter(self.announced.lock().get(server).cloned());
        for name in [&server.host].into_iter().chain(&self.seeds) {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        names
    }
}
