//! What the pages share: the names in use, paging, and the words for patterns and errors.

use std::sync::Arc;

use futures_util::future::{join, join_all};
use tokio::time::Instant;

use super::hour;
use crate::client::{Master, Redis};
use crate::dashboard::address::route::Route;
use crate::dashboard::census::Census;
use crate::dashboard::view::page::{Cell, Facts, Form, Page, Tone};
use crate::dashboard::view::wording::{duration, number};
use crate::error::{Error, Result};
use crate::inspect::{Inspector, Name, NamesInUse, Pattern};
use crate::statistics::StatisticsGuard;

pub(super) const ROWS: usize = 50;

pub(crate) struct Context<'a> {
    pub(crate) inspector: &'a Inspector,
    pub(crate) census: &'a Census,
    pub(crate) statistics: &'a StatisticsGuard,
    /// When the page was opened, before any live update.
    pub(crate) asked_at: Instant,
    /// The cursor of the first row.
    pub(crate) from: Option<&'a str>,
    pub(crate) waits_for_scan: bool,
}

pub(super) enum SecondLook {
    /// The page already says why.
    Impossible,
    Found(Arc<NamesInUse>),
    /// A live update of the page will have the answer.
    UnderWay,
}

/// What an empty table says while a [`SecondLook`] is under way.
pub(super) const LOOKING_AGAIN: &str =
    "Not known yet. Redis is being searched for this, and the page will update.";

impl Context<'_> {
    pub(super) fn redis(&self) -> &Redis {
        &self.inspector.redis
    }

    /// The names in use. `page` is told of any reason to doubt them.
    pub(super) async fn names(&self, page: &mut Page) -> Arc<NamesInUse> {
        let findings = async {
            match self.waits_for_scan {
                true => self.census.completely().await,
                false => self.census.promptly().await,
            }
        };
        // What an earlier scan found says nothing of whether Redis is still there.
        let (mut findings, mut outages) = join(findings, self.ping_masters()).await;
        let is_all_down = outages.iter().all(Option::is_some);
        if let Some(error) = outages.drain(..).flatten().next() {
            if is_all_down {
                page.fail(&error, explain(&error));
                return Arc::default();
            }
            if let Some(scan) = &mut findings.scan {
                scan.failure = Some(error);
            }
        }
        match &findings.scan {
            None => {
                let keys: u64 = findings.names.iter().map(Name::key_count).sum();
                let keys = number(keys);
                let doubt = format!(
                    "Still looking through Redis ({keys} keys so far), so this may be incomplete."
                );
                page.notice(Tone::Plain, doubt);
                page.is_live = true;
            }
            Some(scan) => {
                if let Some(error) = &scan.failure {
                    let doubt = format!("Not all names could be listed. {}", explain(error));
                    page.fail(error, doubt);
                } else if findings.is_overdue() {
                    let doubt = "Redis is slow to list its keys, so this may be out of date.";
                    page.notice(Tone::Warning, doubt);
                    page.is_live = true;
                } else if scan.is_large && scan.ended.elapsed().as_secs() > 0 {
                    let age = duration(scan.ended.elapsed());
                    let doubt = format!(
                        "Redis has many keys, so names and key counts are those of {age} ago."
                    );
                    page.notice(Tone::Plain, doubt);
                }
            }
        }
        if findings.names.is_full() {
            page.notice(
                Tone::Warning,
                "Only the first 10,000 names that were found are listed.",
            );
        }
        findings.names
    }

    /// For each master, why it does not answer.
    async fn ping_masters(&self) -> Vec<Option<Error>> {
        let masters = match self.redis().masters().await {
            Ok(masters) => masters,
            Err(error) => return vec![Some(error)],
        };
        let pings = join_all(masters.iter().map(Master::ping)).await;
        let outage = |ping: Result<_>| ping.err().filter(Error::is_outage);
        pings.into_iter().map(outage).collect()
    }

    /// For a lookup that has found nothing with the names at hand, which may be minutes old.
    pub(super) async fn look_again(&self, page: &mut Page) -> SecondLook {
        if page.failure.is_some() {
            return SecondLook::Impossible;
        }
        // That scan may have ended only after the first look.
        if let Some(names) = self.census.names_since(self.asked_at) {
            return SecondLook::Found(names);
        }
        if self.waits_for_scan {
            self.census.since(self.asked_at).await;
            page.notices.clear();
            return SecondLook::Found(self.names(page).await);
        }
        self.census.look_again(self.asked_at);
        SecondLook::UnderWay
    }

    /// How many rows come before this page, where the cursor is a number.
    pub(super) fn offset(&self) -> Result<usize> {
        let offset = self.from.map_or(Ok(0), |from| from.trim().parse());
        offset.map_err(|_| Error::invalid_input("`from` must be a number of rows on this page"))
    }

    /// This page's share of `all`, and the cursor of the next.
    pub(super) fn rows_of<T>(
        &self,
        all: impl IntoIterator<Item = T>,
    ) -> Result<(Vec<T>, Option<String>)> {
        let offset = self.offset()?;
        let mut rest = all.into_iter().skip(offset);
        let rows = rest.by_ref().take(ROWS).collect();
        Ok((rows, rest.next().map(|_| (offset + ROWS).to_string())))
    }

    /// A section's first page, which lists the names of its patterns.
    pub(super) async fn list(
        &self,
        title: &'static str,
        patterns: &[Pattern],
        if_empty: &'static str,
        more: impl Fn(&Name) -> Facts + Send,
    ) -> Result<Page> {
        let mut page = Page::live(title);
        let names = self.names(&mut page).await;
        let listed = names.iter().filter(|it| patterns.contains(&it.pattern()));
        let (listed, next) = self.rows_of(listed)?;
        let figures = hour::of_names(self, &mut page, patterns[0], &listed).await;
        let has_figures = figures.iter().flatten().any(|(_, cell)| !cell.is_empty());
        let row = |(name, figures): (&Name, Facts)| {
            let kind = (patterns.len() > 1).then(|| ("Kind", Cell::text(kind_of(name.pattern()))));
            let mut row = vec![("Name", name_cell(name))];
            row.extend(kind.into_iter().chain(more(name)).chain(figures));
            row.push(("Redis keys", Cell::Number(name.key_count())));
            row
        };
        page.paged_table(
            "Names",
            if_empty,
            listed.into_iter().zip(figures).map(row).collect(),
            next,
        );
        if hour::is_kept(patterns[0]) && page.failure.is_none() {
            page.blocks.push(hour::note(has_figures));
        }
        page.folded_forms = patterns.iter().copied().filter_map(open_by_name).collect();
        Ok(page)
    }
}

/// Empty unless the whole of Redis could be read.
pub(super) fn key_count(page: &Page, name: &Name) -> (&'static str, Cell) {
    let count = page.failure.is_none().then(|| name.key_count());
    ("Redis keys", Cell::maybe(count, Cell::Number))
}

pub(super) fn open_by_name(pattern: Pattern) -> Option<Form> {
    Some(Form::look_up(
        &Route::of(pattern, "")?,
        "name",
        kind_of(pattern),
    ))
}

pub(super) fn name_cell(name: &Name) -> Cell {
    match Route::of(name.pattern(), name.name()) {
        _ if name.is_digest() => digest_cell(name.name()),
        Some(route) => Cell::text(name.name()).linked(route),
        None => Cell::text(name.name()),
    }
}

/// For text that Redis does not hold as such.
pub(super) fn digest_cell(stored: &str) -> Cell {
    match stored.starts_with('#') {
        true => Cell::text(format!("{stored} (too long to be stored: look it up)")),
        false => Cell::text(format!("{stored} (not text)")),
    }
}

/// What was typed, and what may have been meant if that has spaces around it.
pub(crate) fn spellings(typed: &str) -> Vec<&str> {
    let mut spellings = vec![typed, typed.trim()];
    spellings.dedup();
    spellings
}

pub(super) fn kind_of(pattern: Pattern) -> &'static str {
    match pattern {
        Pattern::Queue => "Queue",
        Pattern::ListQueue => "List queue",
        Pattern::RateLimit => "Rate limiter",
        Pattern::Breaker => "Circuit breaker",
        Pattern::Lock => "Lock",
        Pattern::Redlock => "Redlock",
        Pattern::Semaphore => "Semaphore",
        Pattern::Election => "Election",
        Pattern::Cache => "Typed cache",
        Pattern::HttpCache => "HTTP cache",
        Pattern::WriteBehind => "Write-behind backlog",
        Pattern::Session => "Sessions",
        Pattern::Leaderboard => "Leaderboard",
        Pattern::Idempotency => "Idempotency",
        Pattern::Bloom => "Bloom filter",
        Pattern::Watched => "Watched value",
        Pattern::Topic => "Topic",
        Pattern::WaitingRoom => "Waiting room",
        Pattern::Presence => "Presence",
        Pattern::Codes => "One-time codes",
        Pattern::Links => "One-time links",
    }
}

/// The error as a sentence.
pub(crate) fn explain(error: &Error) -> String {
    let mut text = error.to_string();
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    let outage = if error.is_outage() {
        "Redis is unavailable. "
    } else {
        ""
    };
    format!("{outage}{}.", text.trim_end_matches('.'))
}
