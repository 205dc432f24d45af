//! Circuit breakers.

use futures_util::future::try_join_all;

use super::context::{Context, ROWS, digest_cell, spellings};
use crate::breaker::{Breaker, BreakerState, BreakerStatus};
use crate::client::escape_segment;
use crate::dashboard::address::action::Action;
use crate::dashboard::view::page::{Cell, Facts, Page, Tone};
use crate::error::Result;
use crate::inspect::{Pattern, text_of};

pub(super) async fn list(context: &Context<'_>) -> Result<Page> {
    let if_empty = "No breaker was found. One is listed for an hour after a call has failed.";
    context
        .list("Breakers", &[Pattern::Breaker], if_empty, |_| Vec::new())
        .await
}

pub(super) async fn breaker(context: &Context<'_>, name: &str, key: Option<&str>) -> Result<Page> {
    let (breaker, mut page) = (Breaker::new(context.redis(), name), Page::live(name));
    let offset = context.offset()?;
    let mut keys = match key {
        Some(typed) => Vec::from_iter(spellings(typed).into_iter().map(escape_segment)),
        None => breaker.listed(offset, ROWS + 1).await?,
    };
    let next = (keys.len() > ROWS).then(|| (offset + ROWS).to_string());
    keys.truncate(ROWS);
    let statuses = try_join_all(keys.iter().map(|key| breaker.stored_status(key))).await?;
    let rows = (keys.iter().zip(statuses)).map(|(key, status)| row(name, key, status));
    page.paged_table("Keys", "No key has failed lately.", rows.collect(), next);
    Ok(page)
}

fn row(name: &str, stored: &str, status: BreakerStatus) -> Facts {
    let (name, key) = (|| name.to_owned(), || stored.to_owned());
    let open = Action::ForceOpen {
        name: name(),
        key: key(),
    };
    let close = Action::ForceClosed {
        name: name(),
        key: key(),
    };
    let reset = Action::ResetBreaker {
        name: name(),
        key: key(),
    };
    let (tone, state, actions) = match (status.state(), status.is_forced()) {
        (BreakerState::Closed, true) => (Tone::Warning, "forced closed", vec![open, reset]),
        (_, true) => (Tone::Bad, "forced open", vec![close, reset]),
        (BreakerState::Closed, _) => (Tone::Good, "closed", vec![open, close]),
        (BreakerState::Open, _) => (Tone::Bad, "open", vec![open, close, reset]),
        (BreakerState::HalfOpen, _) => (Tone::Warning, "half open", vec![open, close, reset]),
    };
    vec![
        (
            "Key",
            text_of(stored).map_or_else(|| digest_cell(stored), Cell::text),
        ),
        ("State", Cell::badge(tone, state)),
        (
            "Failures in a row",
            Cell::Number(status.failures_in_a_row().into()),
        ),
        ("Probe in", Cell::maybe(status.time_left(), Cell::Duration)),
        ("Actions", Cell::Actions(actions)),
    ]
}
