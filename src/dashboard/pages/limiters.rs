//! Rate limiters. Only the most refused keys are listed, and as digests if they may be secrets.

use std::net::Ipv6Addr;

use futures_util::future::try_join_all;
use ipnet::{IpNet, Ipv6Net};

use super::context::{Context, LOOKING_AGAIN, SecondLook, key_count, spellings};
use super::hour;
use crate::client::{KeyName, digest};
use crate::dashboard::address::action::Action;
use crate::dashboard::address::route::Route;
use crate::dashboard::view::page::{Block, Cell, Facts, Form, Page, Tone};
use crate::dashboard::view::wording::number;
use crate::error::Result;
use crate::inspect::{Counter, Name, NamesInUse, Pattern, text_of};
use crate::naming::Hiding;
use crate::rate_limit::Algorithm;
use crate::rate_limit::inspect::{Segment, base_of, counters, reset, stored_base};
use crate::statistics::{Hour, QuotaInUse};

const MOST_REFUSED: usize = 20;

pub(super) async fn list(context: &Context<'_>) -> Result<Page> {
    let windows = |limiter: &Name| {
        let mut windows = Vec::from_iter(quotas_of(limiter).map(|quota| quota.window));
        windows.sort();
        windows.dedup();
        vec![("Windows", Cell::text(windows.join(", ")))]
    };
    let if_empty = "No limiter was found. A limiter is listed while it has counts or statistics.";
    context
        .list("Limiters", &[Pattern::RateLimit], if_empty, windows)
        .await
}

pub(super) fn form(here: &Route) -> Form {
    let hint = "An address, a user or an API key. The parts of a combined key are joined by |.";
    Form::look_up(here, "key", "Key").hint(hint)
}

pub(super) async fn limiter(context: &Context<'_>, name: &str, key: Option<&str>) -> Result<Page> {
    let mut page = Page::live(name);
    let names = context.names(&mut page).await;
    let hour = hour::read(context, &mut page, Pattern::RateLimit, name).await;
    let mut limiter = Limiter::new(context, name, &names, hour);
    if limiter.name.is_partial() {
        let doubt = "This limiter has more quotas than the 256 that are read.";
        page.notice(Tone::Warning, doubt);
    }
    let Some(key) = key else {
        limiter.add_overview(&mut page);
        return Ok(page);
    };

    let keys = limiter.keys(stored_forms(key), key.trim());
    let (mut rows, mut if_empty) = (limiter.read(&keys).await?, "This key has nothing in use.");
    // Without statistics, only a scan knows the quotas.
    if rows.is_empty() && limiter.hour.quotas.is_empty() {
        match context.look_again(&mut page).await {
            SecondLook::Impossible => {}
            SecondLook::UnderWay => if_empty = LOOKING_AGAIN,
            SecondLook::Found(names) => {
                limiter.name = names.get(Pattern::RateLimit, name);
                rows = limiter.read(&keys).await?;
            }
        }
    }
    let verdict = rows.iter().map(|(verdict, _)| *verdict).max();
    let refusals = keys.iter().map(|(_, base)| limiter.refusals_of(base)).sum();
    let refusals = (!limiter.hour.is_empty()).then_some(refusals);
    page.blocks.push(Block::Tiles(vec![
        ("Now", Cell::maybe(verdict, Verdict::cell)),
        (
            "Refusals in the last hour",
            Cell::maybe(refusals, Cell::Alarm),
        ),
    ]));
    page.table(
        "Counters",
        if_empty,
        rows.into_iter().map(|(_, row)| row).collect(),
    );
    Ok(page)
}

/// Gives the number of counters. `key` is as it is stored, or as a page has shown it.
pub(crate) async fn reset_key(context: &Context<'_>, name: &str, key: &str) -> Result<u64> {
    let mut page = Page::default();
    let hour = hour::read(context, &mut page, Pattern::RateLimit, name).await;
    let findings = context.census.promptly().await;
    let mut limiter = Limiter::new(context, name, &findings.names, hour);
    let keys = limiter.keys(vec![key.to_owned()], key);
    let mut count = limiter.reset(&keys).await?;
    if count == 0
        && limiter.hour.quotas.is_empty()
        && let SecondLook::Found(names) = context.look_again(&mut page).await
    {
        limiter.name = names.get(Pattern::RateLimit, name);
        count = limiter.reset(&keys).await?;
    }
    match page.failure.or(findings.failure()) {
        Some(failure) if count == 0 => Err(failure),
        _ => Ok(count),
    }
}

/// A limiter, with the quotas that the last scan and its statistics know.
struct Limiter<'a> {
    context: &'a Context<'a>,
    name: Name,
    hour: Hour,
}

/// A key as it is shown, and the start of the names of its counters.
type ShownKey = (String, KeyName);

impl<'a> Limiter<'a> {
    fn new(context: &'a Context<'a>, name: &str, names: &NamesInUse, hour: Hour) -> Self {
        let mut name = names.get(Pattern::RateLimit, name);
        for QuotaInUse { segment, .. } in &hour.quotas {
            // A quota's block is named as its counter is, but for the letter.
            let block = segment.get(1..).map(|rest| format!("b{rest}"));
            (block.into_iter().chain([segment.clone()])).for_each(|it| name.add_suffix(it));
        }
        Self {
            context,
            name,
            hour,
        }
    }

    fn add_overview(&self, page: &mut Page) {
        let (name, keys) = (self.name.name(), vec![key_count(page, &self.name)]);
        hour::add_tiles(page, Pattern::RateLimit, &self.hour, keys);
        let clients = self
            .hour
            .refused
            .iter()
            .take(MOST_REFUSED)
            .map(|(part, count)| {
                let (name, key) = (name.to_owned(), shown(part));
                let page = Route::Limiter {
                    name: name.clone(),
                    key: Some(key.clone()),
                };
                vec![
                    ("Key", Cell::text(&key).linked(page)),
                    ("Refusals", Cell::Number(*count)),
                    ("Actions", Cell::Actions(vec![Action::Reset { name, key }])),
                ]
            });
        if !self.hour.is_empty() {
            page.table("Most refused", "No client stands out.", clients.collect());
        }
        let rows = quotas_of(&self.name).map(|quota| {
            let limits = self.limits(&quota.window, quota.algorithm(), quota.route.as_deref());
            vec![
                ("Window", Cell::text(&quota.window)),
                ("Limit", limit_cell(&limits)),
                ("Algorithm", algorithm_cell(quota.algorithm())),
                ("Route", Cell::maybe(quota.route, Cell::Text)),
            ]
        });
        page.table("Quotas", "No quota was found in use.", rows.collect());
    }

    /// `forms`, and the refused keys that are shown as `label`.
    fn keys(&self, forms: Vec<String>, label: &str) -> Vec<ShownKey> {
        let (redis, name) = (self.context.redis(), self.name.name());
        let mut keys = Vec::<ShownKey>::new();
        let typed = (forms.into_iter()).map(|form| (base_of(redis, name, form.as_bytes()), form));
        let listed = self
            .hour
            .refused
            .iter()
            .filter(|(it, _)| shown(it) == label);
        let listed = listed.map(|(part, _)| (stored_base(redis, name, part), label.to_owned()));
        for (base, text) in typed.chain(listed) {
            if keys.iter().all(|(_, known)| *known != base) {
                keys.push((text, base));
            }
        }
        keys
    }

    fn refusals_of(&self, base: &KeyName) -> u64 {
        let is_it = |part: &str| base.as_str().ends_with(&format!("{{{part}}}"));
        let found = self.hour.refused.iter().find(|(part, _)| is_it(part));
        found.map_or(0, |(_, count)| *count)
    }

    async fn read(&self, keys: &[ShownKey]) -> Result<Vec<(Verdict, Facts)>> {
        let redis = self.context.redis();
        let reads =
            (keys.iter()).map(|(_, base)| counters(redis, base.clone(), self.name.suffixes()));
        let found = keys.iter().zip(try_join_all(Vec::from_iter(reads)).await?);
        let rows = found.flat_map(|((key, _), all)| all.into_iter().map(|it| self.row(key, &it)));
        Ok(rows.collect())
    }

    async fn reset(&self, keys: &[ShownKey]) -> Result<u64> {
        let mut count = 0;
        for (_, base) in keys {
            count += reset(self.context.redis(), base.clone(), self.name.suffixes()).await?;
        }
        Ok(count)
    }

    /// There are several where clients have quotas of their own, or the quota has changed.
    fn limits(
        &self,
        window: &str,
        algorithm: Option<Algorithm>,
        route: Option<&str>,
    ) -> Vec<&QuotaInUse> {
        let is_it = |it: Segment| {
            (&*it.window, it.algorithm(), it.route.as_deref()) == (window, algorithm, route)
        };
        let quotas = self.hour.quotas.iter();
        quotas
            .filter(|it| Segment::parse(&it.segment).is_some_and(is_it))
            .collect()
    }

    fn row(&self, key: &str, counter: &Counter) -> (Verdict, Facts) {
        let limits = self.limits(counter.window(), counter.algorithm(), counter.route());
        // A bucket knows only the share of its limit.
        let used_of = |quota: &QuotaInUse| {
            let of_share = |share: f64| (share * quota.limit as f64).ceil() as u64;
            counter.used().or(counter.share_used().map(of_share))
        };
        let is_full = |quota: &&QuotaInUse| used_of(quota) >= Some(quota.capacity);
        let verdict = match (limits.iter().any(is_full), limits.iter().all(is_full)) {
            _ if counter.algorithm().is_none() => Verdict::Refused,
            (true, true) => Verdict::Refused,
            (false, false) => Verdict::Allowed,
            _ => Verdict::Unknown,
        };
        let used = match limits[..] {
            [only] => used_of(only),
            _ => counter.used(),
        };
        let reset = Action::Reset {
            name: self.name.name().to_owned(),
            key: key.to_owned(),
        };
        let row = vec![
            ("Key", Cell::text(key)),
            ("Window", Cell::text(counter.window())),
            ("Algorithm", algorithm_cell(counter.algorithm())),
            ("Route", Cell::maybe(counter.route(), Cell::text)),
            ("Used", Cell::maybe(used, Cell::Number)),
            ("Limit", limit_cell(&limits)),
            ("Share used", Cell::maybe(counter.share_used(), Cell::Share)),
            ("Now", verdict.cell()),
            ("Clears in", Cell::Duration(counter.clears_after())),
            ("Actions", Cell::Actions(vec![reset])),
        ];
        (verdict, row)
    }
}

/// What a request of one unit would be told. The last among a key's counters decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Allowed,
    /// No instance has reported the limit, or several limits are in use.
    Unknown,
    Refused,
}

impl Verdict {
    fn cell(self) -> Cell {
        match self {
            Self::Allowed => Cell::badge(Tone::Good, "allowed"),
            Self::Unknown => Cell::badge(Tone::Plain, "limit not known"),
            Self::Refused => Cell::badge(Tone::Bad, "refused"),
        }
    }
}

fn limit_cell(quotas: &[&QuotaInUse]) -> Cell {
    let limits = || quotas.iter().map(|quota| quota.limit);
    match limits().min().zip(limits().max()) {
        None => Cell::Empty,
        Some((least, most)) if least == most => Cell::Number(least),
        Some((least, most)) => Cell::text(format!("{} to {}", number(least), number(most))),
    }
}

/// A stored key, with a digest in place of each part that may be a secret.
fn shown(stored: &str) -> String {
    let hidden = |text: &str| format!("#{}", &digest(text)[..12]);
    let Some(key) = text_of(stored) else {
        return hidden(stored);
    };
    let parts = key.split('|').map(|part| {
        let bare = part
            .strip_prefix("1:")
            .or(part.strip_prefix("2:"))
            .unwrap_or(part);
        let is_secret =
            Hiding::Possible.hides(false, bare.as_bytes()) && bare.parse::<IpNet>().is_err();
        if is_secret {
            hidden(part)
        } else {
            part.to_owned()
        }
    });
    Vec::from_iter(parts).join("|")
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

fn algorithm_cell(algorithm: Option<Algorithm>) -> Cell {
    match algorithm {
        Some(Algorithm::TokenBucket) => Cell::text("token bucket"),
        Some(Algorithm::FixedWindow) => Cell::text("fixed window"),
        Some(Algorithm::SlidingLog) => Cell::text("sliding log"),
        Some(Algorithm::SlidingCounter) => Cell::text("sliding counter"),
        None => Cell::badge(Tone::Bad, "blocked"),
    }
}
