//! Typed caches and HTTP caches.

use super::context::{Context, spellings};
use crate::dashboard::address::action::Action;
use crate::dashboard::address::route::Route;
use crate::dashboard::view::page::{Block, Cell, Facts, Form, Page, Tone};
use crate::dashboard::view::wording::payload;
use crate::error::{Error, Result};
use crate::inspect::{CacheEntry, Pattern};

const PATTERNS: [Pattern; 2] = [Pattern::Cache, Pattern::HttpCache];

pub(super) async fn list(context: &Context<'_>) -> Result<Page> {
    let if_empty = "No cache was found. A cache is listed while it has an entry.";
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
    let mut page = Page::new(name);
    page.forms = forms(pattern, name, typed);
    let cache = context.names(&mut page).await.get(pattern, name);
    let Some(typed) = typed else {
        let keys = ("Redis keys", Cell::Number(cache.key_count()));
        page.blocks.push(Block::Tiles(vec![keys]));
        return Ok(page);
    };

    let (mut key, mut entries) = (typed, Vec::new());
    for spelling in spellings(typed) {
        if entries.is_empty() {
            (key, entries) = (spelling, context.inspector.cached(&cache, spelling).await?);
        }
    }
    if cache.is_partial() {
        let doubt =
            "This cache has more hosts or users than are searched. A purge reaches them all.";
        page.notice(Tone::Plain, doubt);
    }
    let rows = entries.iter().map(|entry| row(pattern, entry));
    page.table("Entries", "No entry was found for this.", rows.collect());
    let newest = entries.iter().min_by_key(|entry| entry.age());
    if let Some(value) = newest.and_then(CacheEntry::value) {
        page.blocks.push(Block::Code("Value", payload(value)));
    }
    let (name, key) = (name.to_owned(), key.to_owned());
    page.blocks
        .push(Block::Buttons(vec![Action::Purge { pattern, name, key }]));
    Ok(page)
}

fn forms(pattern: Pattern, name: &str, key: Option<&str>) -> Vec<Form> {
    let (name, key, tag) = (name.to_owned(), key.map(str::to_owned), String::new());
    let here = Route::Cache {
        pattern,
        name: name.clone(),
        key,
    };
    let look_up = match pattern {
        Pattern::HttpCache => Form::look_up(&here, "key", "URL")
            .hint("Such as /products/7. Leave out the parameters that the layer ignores."),
        _ => Form::look_up(&here, "key", "Key"),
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
