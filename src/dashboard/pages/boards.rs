//! Leaderboards.

use super::context::{Context, ROWS};
use crate::dashboard::address::route::Route;
use crate::dashboard::view::page::{Block, Cell, Form, Page, Tab};
use crate::error::Result;
use crate::inspect::{Name, Pattern};
use crate::leaderboard::Entry;

const ALL_TIME: &str = "all";
const MAX_TABS: usize = 16;

pub(super) async fn list(context: &Context<'_>) -> Result<Page> {
    let periods = |board: &Name| vec![("Periods", Cell::Number(board.stored_items().len() as u64))];
    let if_empty = "No leaderboard was found.";
    context
        .list("Boards", &[Pattern::Leaderboard], if_empty, periods)
        .await
}

pub(super) async fn board(context: &Context<'_>, name: &str, period: Option<&str>) -> Result<Page> {
    let mut page = Page::live(name);
    let board = context
        .names(&mut page)
        .await
        .get(Pattern::Leaderboard, name);
    let mut periods = Vec::from_iter(board.items());
    // The all-time board comes first, and then the latest. A letter precedes each date.
    periods.sort_by(|a, b| (b == ALL_TIME, b.get(1..)).cmp(&(a == ALL_TIME, a.get(1..))));
    let first = periods.first().map_or(ALL_TIME, String::as_str);
    let period = period.unwrap_or(first);

    let route = |period: &str| Route::Board {
        name: name.to_owned(),
        period: Some(period.to_owned()),
    };
    if periods.len() > MAX_TABS || board.stored_items().len() > periods.len() {
        let hint = "Such as all, d2025-05-12, w2025-05-12 or m2025-05-01.";
        page.forms
            .push(Form::look_up(&route(period), "period", "Period").hint(hint));
    }
    let tabs = periods.iter().take(MAX_TABS).map(|each| Tab {
        label: each.clone(),
        count: None,
        route: route(each),
        is_current: each == period,
    });
    page.blocks.push(Block::Tabs(tabs.collect()));

    let offset = context.offset()? as u64;
    let entries = context
        .inspector
        .ranking(&board, period, offset, ROWS)
        .await?;
    let size = entries.first().map(Entry::board_size);
    let next = Some(offset.saturating_add(ROWS as u64)).filter(|&next| Some(next) < size);
    page.blocks.push(Block::Tiles(vec![
        ("Period", Cell::text(period)),
        ("Members", Cell::maybe(size, Cell::Number)),
    ]));
    let row = |entry: &Entry| {
        vec![
            ("Member", Cell::text(entry.member())),
            ("Rank", Cell::Number(entry.rank())),
            ("Score", Cell::Decimal(entry.score().to_string())),
        ]
    };
    let (rows, next) = (
        entries.iter().map(row).collect(),
        next.map(|it| it.to_string()),
    );
    page.paged_table("Ranking", "Nobody is on this board.", rows, next);
    Ok(page)
}
