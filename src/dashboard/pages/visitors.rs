//! Waiting rooms, presence and one-time codes. No code, value or member's data is ever shown here.

use futures_util::future::try_join_all;

use super::context::{Context, ROWS, digest_cell, spellings};
use crate::codec::Raw;
use crate::codes::records::{CODES, LINKS, Records};
use crate::dashboard::address::route::Route;
use crate::dashboard::view::page::{Block, Cell, Form, Page, Tone};
use crate::error::{Error, Result};
use crate::inspect::{Pattern, text_of};
use crate::presence::Presence;
use crate::waiting_room::door::Keys;

const PATTERNS: [Pattern; 4] = [
    Pattern::WaitingRoom,
    Pattern::Presence,
    Pattern::Codes,
    Pattern::Links,
];

pub(super) async fn list(context: &Context<'_>) -> Result<Page> {
    let if_empty = "No waiting room, presence or one-time code was found.";
    context
        .list("Visitors", &PATTERNS, if_empty, |_| Vec::new())
        .await
}

pub(super) fn form(route: &Route, pattern: Pattern) -> Option<Form> {
    match pattern {
        Pattern::Presence => Some(Form::look_up(route, "key", "Room")),
        Pattern::Codes | Pattern::Links => Some(Form::look_up(route, "key", "Subject")),
        _ => None,
    }
}

pub(super) async fn one(
    context: &Context<'_>,
    pattern: Pattern,
    name: &str,
    key: Option<&str>,
) -> Result<Page> {
    let mut page = Page::live(key.unwrap_or(name));
    if key.is_some() {
        page.parents
            .push((name.to_owned(), route(pattern, name, None)));
    }
    match (pattern, key) {
        (Pattern::WaitingRoom, _) => add_occupancy(context, &mut page, name).await?,
        (Pattern::Presence, None) => add_rooms(context, &mut page, name).await?,
        (Pattern::Presence, Some(room)) => add_members(context, &mut page, name, room).await?,
        (Pattern::Codes | Pattern::Links, None) => {
            let why = "Redis has only digests of subjects, so there is no list. Look one up.";
            page.blocks.push(Block::Note(why));
        }
        (Pattern::Codes | Pattern::Links, Some(subject)) => {
            let kind = if pattern == Pattern::Codes {
                CODES
            } else {
                LINKS
            };
            add_code(
                &Records::new(context.redis(), kind, name),
                &mut page,
                subject,
            )
            .await?;
        }
        _ => {
            let mistake = "this `pattern` is no waiting room, presence or one-time code";
            return Err(Error::invalid_input(mistake));
        }
    }
    Ok(page)
}

async fn add_occupancy(context: &Context<'_>, page: &mut Page, name: &str) -> Result<()> {
    let occupancy = Keys::new(context.redis(), name).occupancy(None).await?;
    page.blocks.push(Block::Tiles(vec![
        ("Inside", Cell::Number(occupancy.inside().into())),
        ("Capacity", Cell::Number(occupancy.capacity().into())),
        ("Waiting", Cell::Number(occupancy.waiting().into())),
    ]));
    Ok(())
}

async fn add_rooms(context: &Context<'_>, page: &mut Page, name: &str) -> Result<()> {
    let found = context.names(page).await.get(Pattern::Presence, name);
    if found.is_partial() {
        page.notice(Tone::Plain, "Not all rooms are listed. Look up any other.");
    }
    let presence = Presence::with_codec(context.redis(), name, Raw);
    let (rooms, next) = context.rows_of(found.stored_items())?;
    let rows = Vec::from_iter(rooms.into_iter().map(|stored| async {
        let Some(room) = text_of(stored) else {
            return Ok(vec![
                ("Room", digest_cell(stored)),
                ("Members", Cell::Empty),
            ]);
        };
        let link = Cell::text(&room).linked(route(Pattern::Presence, name, Some(&room)));
        let count = presence.count(&room).await?;
        Ok::<_, Error>(vec![("Room", link), ("Members", Cell::Number(count))])
    }));
    page.paged_table(
        "Rooms",
        "No room has members.",
        try_join_all(rows).await?,
        next,
    );
    Ok(())
}

async fn add_members(
    context: &Context<'_>,
    page: &mut Page,
    name: &str,
    typed: &str,
) -> Result<()> {
    let presence = Presence::with_codec(context.redis(), name, Raw);
    let (mut room, mut count) = (typed, 0);
    for spelling in spellings(typed) {
        if count == 0 {
            (room, count) = (spelling, presence.count(spelling).await?);
        }
    }
    page.blocks
        .push(Block::Tiles(vec![("Present", Cell::Number(count))]));
    let mut members = presence.members(room, context.from, ROWS + 1).await?;
    let next = (members.len() > ROWS).then(|| members[ROWS - 1].id().to_owned());
    members.truncate(ROWS);
    let rows = members
        .iter()
        .map(|it| vec![("Member", Cell::text(it.id()))]);
    page.paged_table("Members", "Nobody is in this room.", rows.collect(), next);
    Ok(())
}

async fn add_code(records: &Records, page: &mut Page, typed: &str) -> Result<()> {
    let mut found = (None, 0);
    for spelling in spellings(typed) {
        if found == (None, 0) {
            found = records.inspect(spelling).await?;
        }
    }
    let state = match found.0 {
        Some(_) => Cell::badge(Tone::Good, "issued"),
        None => Cell::badge(Tone::Plain, "none"),
    };
    page.blocks.push(Block::Tiles(vec![
        ("Code", state),
        ("Ends in", Cell::maybe(found.0, Cell::Duration)),
        ("Wrong tries", Cell::Number(found.1)),
    ]));
    Ok(())
}

fn route(pattern: Pattern, name: &str, key: Option<&str>) -> Route {
    Route::Visit {
        pattern,
        name: name.to_owned(),
        key: key.map(str::to_owned),
    }
}
