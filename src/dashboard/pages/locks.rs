//! Locks, semaphores and elections. A holder's token is never read here.

use futures_util::future::try_join_all;

use super::context::{Context, digest_cell, spellings};
use super::hour;
use crate::dashboard::address::route::Route;
use crate::dashboard::view::page::{Block, Cell, Facts, Page, Tone};
use crate::error::{Error, Result};
use crate::inspect::{Name, Pattern, text_of};
use crate::lock::inspect::Part;
use crate::lock::{Election, LockHolder, LockStatus, Locker, Semaphore};

const PATTERNS: [Pattern; 4] = [
    Pattern::Lock,
    Pattern::Semaphore,
    Pattern::Election,
    Pattern::Redlock,
];

/// Asking takes no permit, so any limit will do.
const ANY_LIMIT: u32 = 1;

pub(super) async fn list(context: &Context<'_>) -> Result<Page> {
    let if_empty = "No lock, semaphore or election was found. One is listed while it is held or has statistics.";
    context
        .list("Locks", &PATTERNS, if_empty, |_| Vec::new())
        .await
}

pub(super) async fn lock(
    context: &Context<'_>,
    pattern: Pattern,
    name: &str,
    key: Option<&str>,
) -> Result<Page> {
    let (redis, mut page) = (context.redis(), Page::live(name));
    let subject = match pattern {
        Pattern::Lock => Subject::Lock(Locker::new(redis, name)),
        Pattern::Redlock => {
            let share = "This is one server's share. A Redlock is held once most servers agree.";
            page.notice(Tone::Plain, share);
            Subject::Lock(Locker::redlock_share(redis, name))
        }
        Pattern::Semaphore => Subject::Semaphore(Semaphore::new(redis, name, ANY_LIMIT)),
        Pattern::Election => return election(page, &Election::new(redis, name)).await,
        _ => {
            return Err(Error::invalid_input(
                "this `pattern` is no lock, semaphore or election",
            ));
        }
    };
    let route = |key: Option<&str>| Route::Lock {
        pattern,
        name: name.to_owned(),
        key: key.map(str::to_owned),
    };
    match key {
        Some(key) => {
            page.title = key.to_owned();
            page.parents.push((name.to_owned(), route(None)));
            subject.add_key(&mut page, key).await?;
        }
        None => {
            let found = context.names(&mut page).await.get(pattern, name);
            let hour = hour::read(context, &mut page, pattern, name).await;
            hour::add_tiles(&mut page, pattern, &hour, Vec::new());
            let link = |key: String| Cell::text(&key).linked(route(Some(&key)));
            subject.add_all(context, &mut page, &found, link).await?;
        }
    }
    Ok(page)
}

async fn election(mut page: Page, election: &Election) -> Result<Page> {
    let leader = election.leader().await?;
    let rows = leader.iter().map(|it| holder(Some(it))).collect();
    page.table("Leader", "Nobody leads.", rows);
    Ok(page)
}

enum Subject {
    Lock(Locker),
    Semaphore(Semaphore),
}

/// One key at one moment.
struct Reading {
    is_free: bool,
    figures: Facts,
    lock: Option<LockStatus>,
}

impl Subject {
    async fn add_all(
        &self,
        context: &Context<'_>,
        page: &mut Page,
        found: &Name,
        link: impl Fn(String) -> Cell + Send,
    ) -> Result<()> {
        if found.is_partial() {
            page.notice(Tone::Plain, "Not all keys are listed. Look up any other.");
        }
        let (parts, next) = context.rows_of(found.stored_items())?;
        let readings = try_join_all(parts.iter().map(|it| self.read(Part::Stored(it)))).await?;
        let held = parts.iter().zip(readings).filter(|(_, it)| !it.is_free);
        let rows = held.map(|(stored, reading)| {
            let key = text_of(stored).map_or_else(|| digest_cell(stored), &link);
            let first = reading.lock.map(|lock| holder(lock.holders().first()));
            [
                vec![("Key", key)],
                reading.figures,
                first.unwrap_or_default(),
            ]
            .concat()
        });
        page.paged_table("Keys", "No key is held.", rows.collect(), next);
        Ok(())
    }

    async fn add_key(&self, page: &mut Page, typed: &str) -> Result<()> {
        let mut reading = self.read(Part::Given(typed)).await?;
        if let (true, Some(trimmed)) = (reading.is_free, spellings(typed).get(1)) {
            reading = self.read(Part::Given(trimmed)).await?;
        }
        page.blocks.push(Block::Tiles(reading.figures));
        if let Some(lock) = reading.lock {
            let rows = lock.holders().iter().map(|it| holder(Some(it))).collect();
            page.table("Holders", "Nobody holds this key.", rows);
        }
        Ok(())
    }

    async fn read(&self, part: Part<'_>) -> Result<Reading> {
        let count = |count: u32| Cell::Number(count.into());
        match self {
            Self::Lock(locker) => {
                let status = locker.inspect(part).await?;
                let state = match status.holder_count() {
                    0 => Cell::badge(Tone::Good, "free"),
                    _ if status.is_shared() => Cell::badge(Tone::Plain, "shared"),
                    _ => Cell::badge(Tone::Warning, "exclusive"),
                };
                Ok(Reading {
                    is_free: status.holder_count() + status.waiting() == 0,
                    figures: vec![
                        ("State", state),
                        ("Holding", count(status.holder_count())),
                        ("Waiting", count(status.waiting())),
                    ],
                    lock: Some(status),
                })
            }
            Self::Semaphore(semaphore) => {
                let status = semaphore.inspect(part).await?;
                Ok(Reading {
                    is_free: status.in_use == 0 && status.waiting == 0,
                    figures: vec![
                        ("Permits in use", count(status.in_use)),
                        ("Limit", Cell::maybe(status.limit, count)),
                        ("Waiting", count(status.waiting)),
                    ],
                    lock: None,
                })
            }
        }
    }
}

fn holder(holder: Option<&LockHolder>) -> Facts {
    let label = holder.map(|it| it.label().unwrap_or("(no label)"));
    let fence = holder.map(|it| it.fence().to_string());
    vec![
        ("Holder", Cell::maybe(label, Cell::text)),
        (
            "Since",
            Cell::maybe(holder.map(LockHolder::since), Cell::Time),
        ),
        ("Fence", Cell::maybe(fence, Cell::Decimal)),
    ]
}
