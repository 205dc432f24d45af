//! Typed caches and HTTP caches.

use super::context::{Context, LOOKING_AGAIN, SecondLook, key_count, spellings};
use super::hour;
use crate::dashboard::address::action::Action;
use crate::dashboard::address::route::Route;
use crate::dashboard::view::page::{Block, Cell, Facts, Form, Page, Tone};
use crate::dashboard::view::wording::payload;
use crate::error::{Error, Result};
use crate::inspect::{CacheEntry, Name, Pattern};

const PATTERNS: [Pattern; 2] = [Pattern::Cache, Pattern::HttpCache];

pub(super) async fn list(context: &Context<'_>) -> Result<Page> {
    let if_empty = "No cache was found. A cache is listed while it has an entry or statistics.";
    context
        .list("Caches", &PATTERNS, if_empty, |_| Vec::new())
        .await
}

pub(super) async fn cache(
    context: &Context<'_>,
    pattern: Pattern,
    name: &str,
    typed: Option<&str>,
) -> Result<Page> {
    if !PATTERNS.contains(&pattern) {
        return Err(Error::invalid_input(
            "a cache's `pattern` is `cache` or `http_cache`",
        ));
    }
    let mut page = Page::live(name);
    let mut cache = context.names(&mut page).await.get(pattern, name);
    let Some(typed) = typed else {
        let hour = hour::read(context, &mut page, pattern, name).await;
        let keys = vec![key_count(&page, &cache)];
        hour::add_tiles(&mut page, pattern, &hour, keys);
        hour::add_misses(&mut page, &hour);
        return Ok(page);
    };

    let (mut key, mut entries) = look_up(context, &cache, typed).await?;
    let mut if_empty = "No entry was found for this.";
    // An entry's host or version is known only from a scan, but whether there may be one is not.
    if entries.is_empty() && context.inspector.has_key(pattern, name, key).await? {
        match context.look_again(&mut page).await {
            SecondLook::Impossible => {}
            SecondLook::UnderWay => if_empty = LOOKING_AGAIN,
            SecondLook::Found(names) => {
                cache = names.get(pattern, name);
                (key, entries) = look_up(context, &cache, typed).await?;
            }
        }
    }
    if cache.is_partial() {
        let doubt =
            "This cache has more hosts or users than are searched. A purge reaches them all.";
        page.notice(Tone::Plain, doubt);
    }
    let rows = entries.iter().map(|entry| row(pattern, entry));
    page.table("Entries", if_empty, rows.collect());
    let newest = entries.iter().min_by_key(|entry| entry.age());
    if let Some(value) = newest.and_then(CacheEntry::value) {
        page.blocks.push(Block::Code("Value", payload(value)));
    }
    let (name, key) = (name.to_owned(), key.to_owned());
    page.blocks
        .push(Block::Buttons(vec![Action::Purge { pattern, name, key }]));
    Ok(page)
}

/// The spelling that has entries, or else the last.
async fn look_up<'a>(
    context: &Context<'_>,
    cache: &Name,
    typed: &'a str,
) -> Result<(&'a str, Vec<CacheEntry>)> {
    let (mut key, mut entries) = (typed, Vec::new());
    for spelling in spellings(typed) {
        if entries.is_empty() {
            (key, entries) = (spelling, context.inspector.cached(cache, spelling).await?);
        }
    }
    Ok((key, entries))
}

pub(super) fn forms(here: &Route, pattern: Pattern, name: &str) -> Vec<Form> {
    let (name, tag) = (name.to_owned(), String::new());
    let look_up = match pattern {
        Pattern::HttpCache => Form::look_up(here, "key", "URL")
            .hint("Such as /products/7. Leave out the parameters that the layer ignores."),
        _ => Form::look_up(here, "key", "Key"),
    };
    let purge = Form::act(&Action::PurgeTag { pattern, name, tag }, "tag", "Tag");
    vec![look_up, purge]
}

fn row(pattern: Pattern, entry: &CacheEntry) -> Facts {
    let is_typed = pattern == Pattern::Cache;
    let state = match entry.fresh_for().is_zero() {
        true => Cell::badge(Tone::Warning, "stale"),
        false if is_typed && entry.value().is_none() => Cell::badge(Tone::Plain, "known absent"),
        false => Cell::badge(Tone::Good, "fresh"),
    };
    let partition = Some(entry.partition()).filter(|it| !it.is_empty());
    let status = entry.status().map(|status| status.as_u16().into());
    let tags = Some(entry.tags().join(", ")).filter(|it| !it.is_empty());
    vec![
        ("State", state),
        (
            if is_typed { "Version" } else { "Host" },
            Cell::maybe(partition, Cell::text),
        ),
        ("Status", Cell::maybe(status, Cell::Number)),
        ("Age", Cell::Duration(entry.age())),
        ("Fresh for", Cell::Duration(entry.fresh_for())),
        ("Size", Cell::Bytes(entry.size() as u64)),
        ("Tags", Cell::maybe(tags, Cell::Text)),
    ]
}
