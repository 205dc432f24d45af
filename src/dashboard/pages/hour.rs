//! The last hour of a limiter, a cache or a lock, from all instances.

use std::cmp::Reverse;
use std::time::Duration;

use futures_util::future::try_join_all;

use super::context::{Context, explain};
use crate::dashboard::view::page::{Block, Cell, Facts, Page, Tone};
use crate::error::Result;
use crate::inspect::{Name, Pattern};
use crate::statistics::{Event, Hour, SLOW_WAIT};

const MISSES: [(Event, &str); 9] = [
    (Event::Absent, "There was no entry"),
    (Event::Expired, "The entry was no longer fresh"),
    (Event::OtherVariant, "The entry was for other headers"),
    (Event::NotStorable, "The response could not be stored"),
    (Event::UsedSession, "The response used the session"),
    (
        Event::HasCredentials,
        "The request had credentials, and the response was not public",
    ),
    (Event::NoUser, "The request had no user for key_by_user"),
    (Event::Bypassed, "The request could not use the cache"),
    (Event::RedisFailed, "Redis failed"),
];

pub(super) fn is_kept(pattern: Pattern) -> bool {
    !figures(pattern, &Hour::default()).is_empty()
}

/// Empty, with a notice, if it cannot be read. Only an outage fails the page.
pub(super) async fn read(
    context: &Context<'_>,
    page: &mut Page,
    pattern: Pattern,
    name: &str,
) -> Hour {
    context.statistics.write_now().await;
    let hour = Hour::in_full(context.redis(), pattern.kind(), name).await;
    or_tell(hour, page).unwrap_or_default()
}

/// The figures of each name, with the labels that the `section`'s pattern has.
pub(super) async fn of_names(
    context: &Context<'_>,
    page: &mut Page,
    section: Pattern,
    names: &[&Name],
) -> Vec<Facts> {
    if is_kept(section) {
        context.statistics.write_now().await;
    }
    let reads = names.iter().map(|name| async move {
        if name.is_digest() || !is_kept(name.pattern()) {
            return Ok(Hour::default());
        }
        Hour::in_brief(context.redis(), name.pattern().kind(), name.name()).await
    });
    let hours = try_join_all(Vec::from_iter(reads)).await;
    let mut hours = or_tell(hours, page).unwrap_or_default();
    hours.resize_with(names.len(), Hour::default);
    hours.iter().map(|hour| figures(section, hour)).collect()
}

fn or_tell<T>(read: Result<T>, page: &mut Page) -> Option<T> {
    let tell = |error| {
        let text = format!("The last hour could not be read. {}", explain(&error));
        match (&page.failure, error.is_outage()) {
            (Some(_), _) => {}
            (None, true) => page.fail(&error, text),
            (None, false) => page.notice(Tone::Warning, text),
        }
    };
    read.map_err(tell).ok()
}

/// Adds the figures as tiles, before `more`.
pub(super) fn add_tiles(page: &mut Page, pattern: Pattern, hour: &Hour, more: Facts) {
    let tiles = [figures(pattern, hour), more].concat();
    page.blocks.push(Block::Tiles(tiles));
    if page.failure.is_none() {
        page.blocks.push(note(!hour.is_empty()));
    }
}

pub(super) fn note(has_figures: bool) -> Block {
    Block::Note(match has_figures {
        true => "Counts are for the last hour, from every instance that records statistics.",
        false => {
            "No instance has reported in the last hour. One does while it has a dashboard, or \
             after Redis::record_statistics."
        }
    })
}

pub(super) fn add_misses(page: &mut Page, hour: &Hour) {
    let mut misses = Vec::from(MISSES.map(|(event, why)| (hour.count(event), why)));
    misses.retain(|(count, _)| *count > 0);
    misses.sort_by_key(|(count, _)| Reverse(*count));
    let total = misses_in(hour) as f64;
    let rows = misses.iter().map(|&(count, why)| {
        vec![
            ("Reason", Cell::text(why)),
            ("Requests", Cell::Number(count)),
            ("Of all misses", Cell::Share(count as f64 / total)),
        ]
    });
    if !hour.is_empty() {
        page.table("Why requests missed", "No request missed.", rows.collect());
    }
}

fn misses_in(hour: &Hour) -> u64 {
    let counts = MISSES.iter().map(|(event, _)| hour.count(*event));
    counts.fold(0, u64::saturating_add)
}

/// Without a report the cells are empty, since 0 would claim that nothing has happened.
fn figures(pattern: Pattern, hour: &Hour) -> Facts {
    let (allowed, refused) = (hour.count(Event::Allowed), hour.count(Event::Refused));
    let mut figures = match pattern {
        Pattern::RateLimit => vec![
            ("Allowed", Cell::Number(allowed)),
            ("Refused", Cell::Alarm(refused)),
        ],
        Pattern::Cache | Pattern::HttpCache => {
            let (hits, misses) = (hour.count(Event::Hit), misses_in(hour));
            let rate = hits as f64 / hits.saturating_add(misses).max(1) as f64;
            vec![
                ("Hit rate", Cell::Share(rate)),
                ("Hits", Cell::Number(hits)),
                ("Misses", Cell::Number(misses)),
            ]
        }
        Pattern::Lock | Pattern::Redlock | Pattern::Semaphore => {
            const { assert!(SLOW_WAIT.as_millis() == 100) };
            let mean = hour.count(Event::Waited) / allowed.saturating_add(refused).max(1);
            vec![
                ("Acquired", Cell::Number(allowed)),
                ("Refused", Cell::Number(refused)),
                ("Mean wait", Cell::Duration(Duration::from_micros(mean))),
                (
                    "Waits over 100 ms",
                    Cell::Number(hour.count(Event::WaitedLong)),
                ),
            ]
        }
        _ => Vec::new(),
    };
    if hour.is_empty() {
        figures.iter_mut().for_each(|(_, cell)| *cell = Cell::Empty);
    }
    figures
}
