//! What the pages share: the names in use, paging, and the words for patterns and errors.

use std::sync::Arc;

use crate::client::Redis;
use crate::dashboard::address::route::Route;
use crate::dashboard::census::Census;
use crate::dashboard::view::page::{Cell, Facts, Form, Page, Tone};
use crate::dashboard::view::wording::{duration, number};
use crate::error::{Error, Result};
use crate::inspect::{Inspector, Name, NamesInUse, Pattern};

pub(super) const ROWS: usize = 50;

pub(crate) struct Context<'a> {
    pub(crate) inspector: &'a Inspector,
    pub(crate) census: &'a Census,
    /// The cursor of the first row.
    pub(crate) from: Option<&'a str>,
    pub(crate) waits_for_scan: bool,
}

impl Context<'_> {
    pub(super) fn redis(&self) -> &Redis {
        &self.inspector.redis
    }

    /// The names in use. `page` is told of any reason to doubt them.
    pub(super) async fn names(&self, page: &mut Page) -> Arc<NamesInUse> {
        let findings = match self.waits_for_scan {
            true => self.census.completely().await,
            false => self.census.promptly().await,
        };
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
        let row = |name: &Name| {
            let kind = (patterns.len() > 1).then(|| ("Kind", Cell::text(kind_of(name.pattern()))));
            let mut row = vec![("Name", name_cell(name))];
            row.extend(kind.into_iter().chain(more(name)));
            row.push(("Redis keys", Cell::Number(name.key_count())));
            row
        };
        page.paged_table(
            "Names",
            if_empty,
            listed.into_iter().map(row).collect(),
            next,
        );
        page.folded_forms = patterns.iter().copied().filter_map(open_by_name).collect();
        Ok(page)
    }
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
