//! Serves the dashboard on loopback, or prints one of its pages.

mod arguments;

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use axum::Router;
use clap::Parser;
use http::header::ACCEPT;
use http_body_util::BodyExt;
use redis_layers::dashboard::{Access, Dashboard};
use redis_layers::{BoxError, Redis};
use tokio::net::TcpListener;
use tower_service::Service;

use crate::arguments::{Arguments, Command, Request, Serve};

/// An operator is often further from Redis than the application is.
const TIMEOUT: Duration = Duration::from_secs(5);

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(Arguments::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::FAILURE
    })
}

async fn run(arguments: Arguments) -> Result<ExitCode, BoxError> {
    let url = (arguments.url.as_ref()).ok_or("name a Redis with --url or REDIS_URL")?;
    let builder = Redis::builder().prefix(&arguments.prefix).timeout(TIMEOUT);
    let builder = builder.accept_eviction(arguments.accept_eviction);
    let redis = builder.connect(url).await?;
    match &arguments.command {
        Command::Serve(options) => serve(&redis, options).await,
        Command::Request(request) => print(&redis, request, &arguments).await,
    }
}

async fn serve(redis: &Redis, options: &Serve) -> Result<ExitCode, BoxError> {
    let port = options.port;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener =
        listener.map_err(|cause| format!("cannot listen on port {port} (set --port): {cause}"))?;
    let access = Access::loopback();
    let query = access.link_query().unwrap_or_default();
    println!("Open http://{}/{query}", listener.local_addr()?);
    let dashboard = Dashboard::new(redis, access).actions(options.actions);
    let app = Router::new().route_service("/", dashboard);
    axum::serve(
        listener,
        app.into_make_service_with_connect_info::<SocketAddr>(),
    )
    .await?;
    Ok(ExitCode::SUCCESS)
}

/// The dashboard is called in this process, so that both show the same facts.
async fn print(
    redis: &Redis,
    request: &Request,
    arguments: &Arguments,
) -> Result<ExitCode, BoxError> {
    let mut parameters = request.parameters();
    parameters.push(("from", arguments.from.as_deref()));
    let request = http::Request::builder()
        .method(if request.is_action() { "POST" } else { "GET" })
        .uri(format!("/?{}", serde_urlencoded::to_string(parameters)?))
        .header(
            ACCEPT,
            if arguments.json {
                "application/json"
            } else {
                "text/plain"
            },
        )
        .body(())?;
    let mut dashboard = Dashboard::new(redis, Access::from_async(|_| async { true })).actions(true);
    let (head, body) = dashboard.call(request).await?.into_parts();
    let (is_success, body) = (head.status.is_success(), body.collect().await?.to_bytes());
    let written = match is_success || arguments.json {
        true => io::stdout().write_all(&body),
        false => io::stderr().write_all(&body),
    };
    match written {
        // A reader such as `head` may stop early.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ if is_success => Ok(ExitCode::SUCCESS),
        _ => Ok(ExitCode::FAILURE),
    }
}
