//! Quotas, TTLs and locks for each route and gRPC method, from a TOML file that all instances reload.
//!
//! ```sh
//! cargo run --all-features --example config -- examples/config/routes.toml
//! curl -X POST 127.0.0.1:3000/reload     # after editing the file, on any one instance
//! ```
//!
//! `LISTEN` changes the address. Without `REDIS_URL` it starts a private server.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "its client is not needed")]
#[path = "../grpc/greeter.rs"]
mod greeter;
mod settings;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::ExitCode;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::routing::{get, post, post_service};
use futures_util::{StreamExt, stream};
use redis_layers::pubsub::WatchedValue;
use redis_layers::{BoxError, Redis};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::greeter::{Answer, BOOK, GREET, Greeter, GreeterServer, SPELL, Text, Texts};
use crate::settings::RouteSettings;

#[derive(Clone)]
struct Configuration {
    redis: Redis,
    file: String,
    /// The file's text, as last published by any instance.
    published: WatchedValue<String>,
}

impl Configuration {
    /// A file with a mistake is never published.
    async fn publish(&self) -> Result<Router, BoxError> {
        let text = tokio::fs::read_to_string(&self.file).await;
        let text = text.map_err(|cause| format!("cannot read {}: {cause}", self.file))?;
        let routes = self.routes(&text)?;
        self.published.set(&text).await?;
        Ok(routes)
    }

    fn routes(&self, text: &str) -> Result<Router, BoxError> {
        let mut settings: BTreeMap<String, RouteSettings> = toml::from_str(text)?;
        // A failed export leaves a file that is empty, or has only its opening comments.
        if settings.is_empty() {
            return Err("the file names no route; to drop all settings, name one alone".into());
        }
        let grpc = || post_service(GreeterServer(Echo));
        let mut router = Router::new();
        for (route, is_grpc, handler) in [
            ("/products/{id}", false, get(async || "a product\n")),
            ("/orders/{id}/pay", false, post(async || "paid\n")),
            (GREET, true, grpc()),
            (BOOK, true, grpc()),
            (SPELL, true, grpc()),
        ] {
            let own = settings.remove(route).unwrap_or_default();
            let handler = own.wrap(&self.redis, route, is_grpc, handler);
            router = router.route(route, handler.map_err(|cause| format!("{route}: {cause}"))?);
        }
        match settings.keys().next() {
            Some(unknown) => Err(format!("there is no route {unknown:?}").into()),
            None => Ok(router.route("/reload", post(reload).with_state(self.clone()))),
        }
    }
}

/// A real service would let only its operators call this.
async fn reload(State(configuration): State<Configuration>) -> (StatusCode, String) {
    match configuration.publish().await {
        Ok(_) => (StatusCode::OK, "published\n".to_owned()),
        Err(error) => (StatusCode::UNPROCESSABLE_ENTITY, format!("{error}\n")),
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    common::run(serve).await
}

async fn serve(redis: Redis, stopping: CancellationToken) -> Result<(), BoxError> {
    let configuration = Configuration {
        file: std::env::args().nth(1).ok_or("name the TOML file")?,
        published: WatchedValue::new(&redis, "routes"),
        redis,
    };
    let mut changes = configuration.published.watch().await?;
    let (replace, current) = watch::channel(configuration.publish().await?);
    tokio::spawn(async move {
        loop {
            match changes
                .changed()
                .await
                .map(|text| configuration.routes(&text))
            {
                Some(Ok(routes)) => drop(replace.send_replace(routes)),
                Some(Err(error)) => tracing::error!(error, "keeping the current settings"),
                None => {}
            }
        }
    });

    // Each request takes the router of the moment, so a reload drops no connection.
    let dispatch =
        tower::service_fn(move |request: Request| current.borrow().clone().oneshot(request));
    let app = Router::new().fallback_service(dispatch);
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    let server = axum::serve(common::listen().await?, app);
    Ok(server
        .with_graceful_shutdown(stopping.cancelled_owned())
        .await?)
}

#[derive(Clone)]
struct Echo;

impl Greeter for Echo {
    async fn greet(self, request: tonic::Request<Text>) -> Answer<Text> {
        Ok(request.into_inner().into())
    }

    async fn book(self, request: tonic::Request<Text>) -> Answer<Text> {
        self.greet(request).await
    }

    async fn spell(self, request: tonic::Request<Text>) -> Answer<Texts> {
        Ok(stream::iter([Ok(request.into_inner())]).boxed().into())
    }
}
