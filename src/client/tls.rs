//! Certificates for `rediss://` URLs.

use redis::{Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, TlsCertificates};
use rustls::crypto::{CryptoProvider, aws_lc_rs};

use crate::error::{Error, ErrorKind, Result};

/// PEM text. Without a root, the system's certificates are trusted.
#[derive(Clone, Default)]
pub(super) struct Certificates {
    pub(super) root: Option<Vec<u8>>,
    pub(super) client: Option<ClientTlsConfig>,
}

impl Certificates {
    pub(super) fn apply(&self, server: ConnectionInfo) -> Result<ConnectionInfo> {
        let has_certificates = self.root.is_some() || self.client.is_some();
        match (server.addr(), has_certificates) {
            (ConnectionAddr::TcpTls { .. }, _) => {}
            (_, false) => return Ok(server),
            (_, true) => {
                return Err(Error::config(
                    "certificates were given, but the URL is not encrypted: use rediss://",
                ));
            }
        }
        // rustls panics on connect without a provider. An application's own choice stands.
        if CryptoProvider::get_default().is_none() {
            let _ = aws_lc_rs::default_provider().install_default();
        }
        let certificates = TlsCertificates {
            client_tls: self.client.clone(),
            root_cert: self.root.clone(),
        };
        let client = Client::build_with_tls(server, certificates).map_err(|cause| {
            Error::caused_by(ErrorKind::Config, "cannot read the TLS certificates", cause)
        })?;
        Ok(client.get_connection_info().clone())
    }
}
