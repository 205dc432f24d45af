//! Login and the cart, in the session.

use std::convert::Infallible;

use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use redis_layers::session::{CurrentUser, Session};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::online::Online;
use crate::problem::{self, Answer};

/// Each item is a field of its own, so that two tabs can add items at once.
const IN_CART: &str = "cart:";

#[derive(Deserialize, Serialize)]
struct Account {
    user: String,
}

pub(crate) fn routes() -> Router {
    Router::new()
        .route("/login", post(login))
        .route("/logout", post(logout))
        .route("/me", get(me))
        .route("/cart", get(cart))
        .route("/cart/{item}", put(add_to_cart))
}

/// `stopping` ends the streams, which a graceful shutdown would wait for.
pub(crate) fn event_routes(online: Online, stopping: CancellationToken) -> Router {
    Router::new().route("/me/events", get(events).with_state((online, stopping)))
}

async fn login(session: Session, Json(account): Json<Account>) -> Answer<Json<Account>> {
    let user = problem::name(&account.user)?.to_owned();
    session.sign_in(user.as_str()).await?;
    Ok(Json(Account { user }))
}

async fn logout(session: Session) -> Answer<()> {
    Ok(session.destroy().await?)
}

async fn me(user: CurrentUser) -> Json<Account> {
    let user = user.into_id();
    Json(Account { user })
}

/// Greets the user, and ends with the session: at a logout on any copy, or at its expiry.
async fn events(
    State((online, stopping)): State<(Online, CancellationToken)>,
    user: CurrentUser,
    session: Session,
) -> Answer<impl IntoResponse> {
    let membership = online.join(user.id()).await?;
    // The stream owns the membership, so the user is online until it is dropped.
    let silence = stream::once(async move {
        let _membership = membership;
        std::future::pending().await
    });
    let greeting = Event::default().data(serde_json::json!({ "user": user.id() }).to_string());
    let events = stream::iter([Ok::<Event, Infallible>(greeting)])
        .chain(silence)
        .take_until(session.ended())
        .take_until(stopping.cancelled_owned());
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

async fn cart(session: Session) -> Answer<Json<Vec<String>>> {
    let names = session.names().await?;
    let items = names.iter().filter_map(|name| name.strip_prefix(IN_CART));
    Ok(Json(items.map(str::to_owned).collect()))
}

async fn add_to_cart(session: Session, Path(item): Path<String>) -> Answer<()> {
    let field = format!("{IN_CART}{}", problem::name(&item)?);
    Ok(session.insert(&field, true).await?)
}
