//! How the examples start.

use std::env;
use std::process::ExitCode;

use redis_layers::testing::TestServer;
use redis_layers::{BoxError, Redis};
use tokio::net::TcpListener;

/// Runs `example` on `REDIS_URL`, or else on a private server that ends with the process.
pub(crate) async fn run(example: impl AsyncFnOnce(Redis) -> Result<(), BoxError>) -> ExitCode {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr);
    log.init();
    let running = async {
        let (url, _private_server) = match env::var("REDIS_URL") {
            Ok(url) => (url, None),
            Err(_) => TestServer::start().map(|server| (server.url(), Some(server)))?,
        };
        example(Redis::connect(url).await?).await
    };
    match running.await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Listens on `LISTEN`, or else on `127.0.0.1:3000`.
#[allow(dead_code, reason = "not every example is a server")]
pub(crate) async fn listen() -> Result<TcpListener, BoxError> {
    let address = env::var("LISTEN").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(&address).await;
    let listener =
        listener.map_err(|cause| format!("cannot listen on {address} (set LISTEN): {cause}"))?;
    println!("Open http://{}", listener.local_addr()?);
    Ok(listener)
}
