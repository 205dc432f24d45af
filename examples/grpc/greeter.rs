//! What `tonic-prost-build` would generate for this service, written out so that no protoc is needed:
//!
//! ```proto
//! package demo;
//! message Text { string text = 1; }
//! service Greeter {
//!   rpc Greet(Text) returns (Text);
//!   rpc Book(Text) returns (Text);
//!   rpc Spell(Text) returns (stream Text);
//! }
//! ```

use std::convert::Infallible;
use std::net::SocketAddr;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use http::uri::PathAndQuery;
use tonic::server::{Grpc, NamedService};
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::{BoxError, Service, service_fn};

pub(crate) const GREET: &str = "/demo.Greeter/Greet";
pub(crate) const BOOK: &str = "/demo.Greeter/Book";
pub(crate) const SPELL: &str = "/demo.Greeter/Spell";

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Text {
    #[prost(string, tag = "1")]
    pub(crate) text: String,
}

impl Text {
    pub(crate) fn new(text: impl Into<String>) -> Self {
        Self { text: text.into() }
    }
}

pub(crate) type Texts = BoxStream<'static, Result<Text, Status>>;
pub(crate) type Answer<T> = Result<Response<T>, Status>;

pub(crate) trait Greeter: Clone + Send + Sync + 'static {
    fn greet(self, request: Request<Text>) -> impl Future<Output = Answer<Text>> + Send;
    fn book(self, request: Request<Text>) -> impl Future<Output = Answer<Text>> + Send;
    fn spell(self, request: Request<Text>) -> impl Future<Output = Answer<Texts>> + Send;
}

#[derive(Clone)]
pub(crate) struct GreeterServer<G>(pub(crate) G);

impl<G> NamedService for GreeterServer<G> {
    const NAME: &'static str = "demo.Greeter";
}

impl<G, B> Service<http::Request<B>> for GreeterServer<G>
where
    G: Greeter,
    B: http_body::Body<Error: Into<BoxError> + Send> + Send + 'static,
{
    type Response = http::Response<tonic::body::Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<B>) -> Self::Future {
        let greeter = self.0.clone();
        let mut grpc = Grpc::new(ProstCodec::<Text, Text>::default());
        Box::pin(async move {
            Ok(match request.uri().path() {
                GREET => {
                    let method = service_fn(move |call| greeter.clone().greet(call));
                    grpc.unary(method, request).await
                }
                BOOK => {
                    let method = service_fn(move |call| greeter.clone().book(call));
                    grpc.unary(method, request).await
                }
                SPELL => {
                    let method = service_fn(move |call| greeter.clone().spell(call));
                    grpc.server_streaming(method, request).await
                }
                _ => Status::unimplemented("no such method").into_http(),
            })
        })
    }
}

#[derive(Clone)]
pub(crate) struct GreeterClient(Channel);

impl GreeterClient {
    pub(crate) async fn connect(address: SocketAddr) -> Result<Self, tonic::transport::Error> {
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
        endpoint.connect().await.map(Self)
    }

    /// Calls [`GREET`] or [`BOOK`].
    pub(crate) async fn call(
        &self,
        method: &'static str,
        request: impl tonic::IntoRequest<Text>,
    ) -> Answer<Text> {
        let (request, method) = (request.into_request(), PathAndQuery::from_static(method));
        let mut grpc = self.ready().await?;
        grpc.unary(request, method, ProstCodec::default()).await
    }

    pub(crate) async fn spell(
        &self,
        request: impl tonic::IntoRequest<Text>,
    ) -> Answer<Streaming<Text>> {
        let (request, method) = (request.into_request(), PathAndQuery::from_static(SPELL));
        let mut grpc = self.ready().await?;
        let codec = ProstCodec::default();
        grpc.server_streaming(request, method, codec).await
    }

    async fn ready(&self) -> Result<tonic::client::Grpc<Channel>, Status> {
        let mut grpc = tonic::client::Grpc::new(self.0.clone());
        let ready = grpc.ready().await;
        ready.map_err(|cause| Status::unavailable(cause.to_string()))?;
        Ok(grpc)
    }
}
