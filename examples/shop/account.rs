//! Login and the cart, in the session.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use axum::{Json, Router};
use redis_layers::Session;
use serde::{Deserialize, Serialize};

use crate::problem::{Answer, Problem};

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

async fn login(session: Session, Json(account): Json<Account>) -> Answer<Json<Account>> {
    session.sign_in(account.user.as_str()).await?;
    Ok(Json(account))
}

async fn logout(session: Session) -> Answer<()> {
    Ok(session.destroy().await?)
}

async fn me(session: Session) -> Answer<Json<Account>> {
    let anonymous = Problem::Refused(StatusCode::UNAUTHORIZED, "nobody is logged in");
    let user = session.user().await?.ok_or(anonymous)?;
    Ok(Json(Account { user }))
}

async fn cart(session: Session) -> Answer<Json<Vec<String>>> {
    let names = session.names().await?;
    let items = names.iter().filter_map(|name| name.strip_prefix(IN_CART));
    Ok(Json(items.map(str::to_owned).collect()))
}

async fn add_to_cart(session: Session, Path(item): Path<String>) -> Answer<()> {
    Ok(session.insert(&format!("{IN_CART}{item}"), true).await?)
}
