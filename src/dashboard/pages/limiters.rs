//! Rate limiters. Keys are looked up and never listed, since they are often API keys.

use std::net::Ipv6Addr;

use futures_util::future::try_join_all;
use ipnet::Ipv6Net;

use super::context::{Context, spellings};
use crate::client::digest;
use crate::dashboard::address::action::Action;
use crate::dashboard::address::route::Route;
use crate::dashboard::view::page::{Block, Cell, Facts, Form, Page, Tone};
use crate::error::Result;
use crate::inspect::{Counter, Name, Pattern};
use crate::rate_limit::Algorithm;
use crate::rate_limit::inspect::Segment;

pub(super) async fn list(context: &Context<'_>) -> Result<Page> {
    let windows = |limiter: &Name| {
        let mut windows = Vec::from_iter(quotas_of(limiter).map(|quota| quota.window));
        windows.sort();
        windows.dedup();
        vec![("Windows", Cell::text(windows.join(", ")))]
    };
    let if_empty = "No limiter was found. A limiter is listed while a key has something in use.";
    context
        .list("Limiters", &[Pattern::RateLimit], if_empty, windows)
        .await
}

pub(super) async fn limiter(context: &Context<'_>, name: &str, key: Option<&str>) -> Result<Page> {
    let mut page = Page::live(name);
    let here = Route::Limiter {
        name: name.to_owned(),
        key: key.map(str::to_owned),
    };
    let hint = "An address, a user or an API key. The parts of a combined key are joined by |.";
    page.forms
        .push(Form::look_up(&here, "key", "Key").hint(hint));
    let limiter = context.names(&mut page).await.get(Pattern::RateLimit, name);
    if limiter.is_partial() {
        page.notice(
            Tone::Warning,
            "This limiter has more quotas than the 256 that are read.",
        );
    }
    let Some(key) = key else {
        let keys = ("Redis keys", Cell::Number(limiter.key_count()));
        page.blocks.push(Block::Tiles(vec![keys]));
        let rows = quotas_of(&limiter).map(|quota| {
            vec![
                ("Window", Cell::text(&quota.window)),
                ("Algorithm", algorithm_cell(quota.algorithm())),
                ("Route", Cell::maybe(quota.route, Cell::Text)),
            ]
        });
        page.table("Quotas", "No key has anything in use.", rows.collect());
        return Ok(page);
    };

    let keys = stored_forms(key);
    let reads = keys
        .iter()
        .map(|key| context.inspector.counters(&limiter, key.as_bytes()));
    let found = keys.iter().zip(try_join_all(reads).await?);
    let rows = found.flat_map(|(key, all)| all.into_iter().map(move |it| row(name, key, &it)));
    page.table("Counters", "This key has nothing in use.", rows.collect());
    Ok(page)
}

fn quotas_of(limiter: &Name) -> impl Iterator<Item = Segment> {
    let segments = limiter.suffixes().filter_map(Segment::parse);
    segments.filter(|segment| segment.algorithm().is_some())
}

/// What a `Key` may have made of the text: `hashed`, either side of `or`, and an IPv6 network.
fn stored_forms(typed: &str) -> Vec<String> {
    let mut forms = Vec::from_iter(spellings(typed).into_iter().map(str::to_owned));
    if let Ok(address) = typed.trim().parse::<Ipv6Addr>() {
        forms.push(match address.to_ipv4_mapped() {
            Some(mapped) => mapped.to_string(),
            None => Ipv6Net::new_assert(address, 64).trunc().to_string(),
        });
    }
    forms.extend(Vec::from_iter(forms.iter().map(digest)));
    let sides = |form: String| [format!("1:{form}"), format!("2:{form}"), form];
    forms.into_iter().flat_map(sides).collect()
}

fn row(name: &str, key: &str, counter: &Counter) -> Facts {
    let reset = Action::Reset {
        name: name.to_owned(),
        key: key.to_owned(),
    };
    vec![
        ("Key", Cell::text(key)),
        ("Window", Cell::text(counter.window())),
        ("Algorithm", algorithm_cell(counter.algorithm())),
        ("Route", Cell::maybe(counter.route(), Cell::text)),
        ("Used", Cell::maybe(counter.used(), Cell::Number)),
        ("Share used", Cell::maybe(counter.share_used(), Cell::Share)),
        ("Clears in", Cell::Duration(counter.clears_after())),
        ("Actions", Cell::Actions(vec![reset])),
    ]
}

fn algorithm_cell(algorithm: Option<Algorithm>) -> Cell {
    match algorithm {
        Some(Algorithm::TokenBucket) => Cell::text("token bucket"),
        Some(Algorithm::FixedWindow) => Cell::text("fixed window"),
        Some(Algorithm::SlidingLog) => Cell::text("sliding log"),
        Some(Algorithm::SlidingCounter) => Cell::text("sliding counter"),
        None => Cell::badge(Tone::Bad, "blocked"),
    }
}
