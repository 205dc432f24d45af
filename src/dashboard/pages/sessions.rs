//! Users and their sessions. Neither a session's ID nor its values are ever read here.

use super::context::{Context, digest_cell, spellings};
use crate::dashboard::address::action::Action;
use crate::dashboard::address::route::Route;
use crate::dashboard::view::page::{Block, Cell, Facts, Page, Tone};
use crate::error::Result;
use crate::inspect::{Pattern, text_of};
use crate::session::{SessionInfo, Sessions};

pub(super) async fn list(context: &Context<'_>) -> Result<Page> {
    let if_empty = "No sessions were found.";
    context
        .list("Sessions", &[Pattern::Session], if_empty, |_| Vec::new())
        .await
}

pub(super) async fn users(context: &Context<'_>, name: &str, user: Option<&str>) -> Result<Page> {
    let mut page = Page::live(user.unwrap_or(name));
    if let Some(user) = user {
        page.parents.push((name.to_owned(), route(name, None)));
        add_sessions(context, &mut page, name, user).await?;
        return Ok(page);
    }
    let found = context.names(&mut page).await.get(Pattern::Session, name);
    if found.is_partial() {
        page.notice(Tone::Plain, "Not all users are listed. Look up any other.");
    }
    let (users, next) = context.rows_of(found.stored_items())?;
    let row = |stored| {
        let user = text_of(stored).map(|user| Cell::text(&user).linked(route(name, Some(&user))));
        vec![("User", user.unwrap_or_else(|| digest_cell(stored)))]
    };
    let rows = users.into_iter().map(row).collect();
    page.paged_table("Users", "No signed-in user was found.", rows, next);
    Ok(page)
}

async fn add_sessions(
    context: &Context<'_>,
    page: &mut Page,
    name: &str,
    typed: &str,
) -> Result<()> {
    let sessions = Sessions::new(context.redis(), name);
    let (mut user, mut live) = (typed, Vec::new());
    for spelling in spellings(typed) {
        if live.is_empty() {
            (user, live) = (spelling, sessions.list(spelling).await?);
        }
    }
    let (shown, next) = context.rows_of(&live)?;
    let rows = shown.into_iter().map(|it| row(name, user, it)).collect();
    page.paged_table("Sessions", "This user has no session.", rows, next);
    if !live.is_empty() {
        let (name, user) = (name.to_owned(), user.to_owned());
        page.blocks
            .push(Block::Buttons(vec![Action::RevokeAll { name, user }]));
    }
    Ok(())
}

fn row(name: &str, user: &str, session: &SessionInfo) -> Facts {
    let revoke = Action::Revoke {
        name: name.to_owned(),
        user: user.to_owned(),
        id: session.public_id().to_owned(),
    };
    let remembered = if session.is_remembered() { "yes" } else { "no" };
    vec![
        ("Public ID", Cell::Code(session.public_id().to_owned())),
        ("Label", Cell::maybe(session.label(), Cell::text)),
        ("Signed in", Cell::Time(session.signed_in_at())),
        ("Last seen", Cell::Time(session.last_seen_at())),
        ("Expires", Cell::Time(session.expires_at())),
        ("Remembered", Cell::text(remembered)),
        ("Actions", Cell::Actions(vec![revoke])),
    ]
}

fn route(name: &str, user: Option<&str>) -> Route {
    Route::Users {
        name: name.to_owned(),
        user: user.map(str::to_owned),
    }
}
