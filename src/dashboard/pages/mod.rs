//! Reads each page from Redis.

mod boards;
mod breakers;
mod caches;
mod context;
mod jobs;
mod limiters;
mod locks;
mod queues;
mod redis;
mod sessions;

pub(super) use context::{Context, explain, spellings};

use super::address::route::Route;
use super::view::page::Page;
use crate::error::Result;

pub(super) async fn read(context: &Context<'_>, route: &Route) -> Result<Page> {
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
        Route::Boards => boards::list(context).await,
        Route::Board { name, period } => boards::board(context, name, period.as_deref()).await,
    }
}
