//! One HTTP/1.1 connection, for requests whose responses are read.

use std::net::SocketAddr;

use anyhow::Result;
use axum::body::Bytes;
use axum::http::Response;
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

#[derive(Clone)]
pub struct Request {
    pub path: String,
    pub headers: Vec<(&'static str, String)>,
}

impl Request {
    pub fn get(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            headers: vec![("host", "localhost".into())],
        }
    }

    pub fn to_wire(&self) -> String {
        let line = |(name, value): &(&str, String)| format!("{name}: {value}\r\n");
        let headers: String = self.headers.iter().map(line).collect();
        format!("GET {} HTTP/1.1\r\n{headers}\r\n", self.path)
    }
}

pub struct Client(SendRequest<Empty<Bytes>>);

impl Client {
    pub async fn connect(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub async fn send(&mut self, request: &Request) -> Result<Response<Bytes>> {
        let mut builder = hyper::Request::get(&request.path);
        for (name, value) in &request.headers {
            builder = builder.header(*name, value);
        }
        self.0.ready().await?;
        let response = self.0.send_request(builder.body(Empty::new())?).await?;
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }
}
