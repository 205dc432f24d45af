//! Reads each page from Redis.

mod boards;
mod breakers;
mod caches;
mod context;
mod hour;
mod jobs;
mod limiters;
mod locks;
mod queues;
mod redis;
mod sessions;
mod visitors;

pub(super) use context::{Context, explain, spellings};
pub(super) use limiters::reset_key;

use super::address::route::Route;
use super::view::page::{Form, Page};
use crate::error::Result;
use crate::inspect::Pattern;

/// A page that cannot be read says why, and keeps the forms with which to try again.
pub(super) async fn read(context: &Context<'_>, route: &Route) -> Page {
    let mut page = try_read(context, route).await.unwrap_or_else(|error| {
        let mut page = Page::new(route.section().1);
        page.fail(&error, explain(&error));
        page.forms.extend(form_after_failure(route));
        page
    });
    page.forms.extend(forms(route));
    if page.failure.is_some() {
        page.doubt_empty_tables("This could not be read.");
    }
    page
}

fn forms(route: &Route) -> Vec<Form> {
    match route {
        Route::Limiter { .. } => vec![limiters::form(route)],
        Route::Lock { pattern, .. } if *pattern != Pattern::Election => {
            vec![Form::look_up(route, "key", "Key")]
        }
        Route::Cache { pattern, name, .. } => caches::forms(route, *pattern, name),
        Route::Breaker { .. } => vec![Form::look_up(route, "key", "Key")],
        Route::Visit { pattern, .. } => Vec::from_iter(visitors::form(route, *pattern)),
        Route::Users { .. } => vec![Form::look_up(route, "user", "User")],
        _ => Vec::new(),
    }
}

/// For pages that have their form only now and then, or on the page before.
fn form_after_failure(route: &Route) -> Option<Form> {
    match route {
        Route::Job { .. } => Some(Form::look_up(route, "id", "Job ID")),
        Route::Board { .. } => Some(Form::look_up(route, "period", "Period")),
        Route::Queue { .. } => Some(Form::look_up(route, "name", "Queue")),
        _ => None,
    }
}

async fn try_read(context: &Context<'_>, route: &Route) -> Result<Page> {
    match route {
        Route::Redis => redis::overview(context).await,
        Route::Queues => queues::list(context).await,
        Route::Queue { name } => queues::queue(context, name).await,
        Route::Group { name, group, state } => {
            jobs::group(context, name, group, state.as_deref()).await
        }
        Route::Job { name, group, id } => jobs::job(context, name, group, id).await,
        Route::Limiters => limiters::list(context).await,
        Route::Limiter { name, key } => limiters::limiter(context, name, key.as_deref()).await,
        Route::Breakers => breakers::list(context).await,
        Route::Breaker { name, key } => breakers::breaker(context, name, key.as_deref()).await,
        Route::Locks => locks::list(context).await,
        Route::Lock { pattern, name, key } => {
            locks::lock(context, *pattern, name, key.as_deref()).await
        }
        Route::Caches => caches::list(context).await,
        Route::Cache { pattern, name, key } => {
            caches::cache(context, *pattern, name, key.as_deref()).await
        }
        Route::Sessions => sessions::list(context).await,
        Route::Users { name, user } => sessions::users(context, name, user.as_deref()).await,
        Route::Visitors => visitors::list(context).await,
        Route::Visit { pattern, name, key } => {
            visitors::one(context, *pattern, name, key.as_deref()).await
        }
        Route::Boards => boards::list(context).await,
        Route::Board { name, period } => boards::board(context, name, period.as_deref()).await,
    }
}
