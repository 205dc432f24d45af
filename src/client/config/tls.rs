//! Certificates for `rediss://` URLs.

use redis::{Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, TlsCertificates};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::ServerName;

use super::url_options::UrlOptions;
use crate::error::{Error, ErrorKind, Result};

/// PEM text. Without a root, the system's certificates are trusted.
#[derive(Clone, Default)]
pub(crate) struct Certificates {
    pub(crate) root: Option<Vec<u8>>,
    pub(crate) client: Option<ClientTlsConfig>,
    pub(crate) server_name: Option<String>,
}

impl Certificates {
    /// Reads the files that the URL names, where the application gave no certificate of its own.
    pub(crate) fn load(&mut self, options: &UrlOptions) -> Result<()> {
        let read = |path: &str| {
            std::fs::read(path).map_err(|cause| {
                let message = format!("cannot read {path}, which the Redis URL names");
                Error::caused_by(ErrorKind::Config, message, cause)
            })
        };
        if let (None, Some(path)) = (&self.root, &options.root_certificate) {
            self.root = Some(read(path)?);
        }
        match (
            &self.client,
            &options.client_certificate,
            &options.client_key,
        ) {
            (None, Some(chain), key) => {
                self.client = Some(ClientTlsConfig {
                    client_cert: read(chain)?,
                    // One file may hold both.
                    client_key: read(key.as_ref().unwrap_or(chain))?,
                });
            }
            (None, None, Some(_)) => {
                return Err(Error::config(
                    "ssl_keyfile in a Redis URL needs ssl_certfile",
                ));
            }
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn apply(&self, server: ConnectionInfo) -> Result<ConnectionInfo> {
        let has_certificates =
            self.root.is_some() || self.client.is_some() || self.server_name.is_some();
        if (self.server_name.as_deref()).is_some_and(|name| ServerName::try_from(name).is_err()) {
            return Err(Error::config(
                "the TLS server name must be a host name or an IP address, without a port",
            ));
        }
        match (server.addr(), has_certificates) {
            (ConnectionAddr::TcpTls { .. }, _) => {}
            (_, false) => return Ok(server),
            (_, true) => {
                return Err(Error::config(
                    "certificates or a server name were given, but the URL is not encrypted: use rediss://",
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
