//! What a query string asks for: the `route` of a page, an `action`, or an asset.

pub(super) mod action;
pub(super) mod route;

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::action::{Action, Done, Receipt};
use self::route::{Route, query_of};
use crate::error::{Error, Result};

pub(crate) enum Target {
    Page(Visit),
    Action(Order),
    Asset(String),
}

/// A page, and how far its rows have been turned.
pub(crate) struct Place {
    pub(crate) route: Route,
    /// The cursor of the first row.
    pub(crate) from: Option<String>,
}

pub(crate) struct Visit {
    pub(crate) place: Place,
    /// What the action before this page did.
    pub(crate) receipt: Option<Receipt>,
    /// For a live update, how long ago the page was first asked for.
    pub(crate) open_for: Duration,
}

/// An action, as a page has offered it.
pub(crate) struct Order {
    pub(crate) action: Action,
    /// Where to go on.
    pub(crate) back: Place,
    /// The same for both clicks of a double click.
    pub(crate) once: Option<String>,
}

/// The parameters that any address may have. A repeated one is an error.
#[derive(Deserialize)]
struct Common {
    page: Option<String>,
    action: Option<String>,
    asset: Option<String>,
    /// More parameters, as a form sends those that a browser would change.
    at: Option<String>,
    from: Option<String>,
    done: Option<Done>,
    #[serde(default)]
    count: u64,
    of: Option<String>,
    #[serde(default)]
    open_ms: u32,
    back: Option<String>,
    once: Option<String>,
}

impl Target {
    pub(crate) fn parse(query: &str) -> Result<Self> {
        let query = match read::<Common>(query)?.at {
            Some(more) => format!("{more}&{query}"),
            None => query.to_owned(),
        };
        let common: Common = read(&query)?;
        let route = match (common.page, common.action, common.asset) {
            (None, None, None) => Route::Redis,
            (Some(_), None, None) => read(&query)?,
            (None, Some(_), None) => {
                let action: Action = read(&query)?;
                let back = common.back.as_deref().map(Place::parse).transpose()?;
                let back = back.unwrap_or_else(|| Place::at(action.next_page()));
                let once = common.once;
                return Ok(Self::Action(Order { action, back, once }));
            }
            (None, None, Some(name)) => return Ok(Self::Asset(name)),
            _ => {
                let message = "an address has only one of `page`, `action` and `asset`";
                return Err(Error::invalid_input(message));
            }
        };
        let (from, count, of) = (common.from, common.count, common.of);
        Ok(Self::Page(Visit {
            place: Place { route, from },
            receipt: common.done.map(|done| Receipt { done, count, of }),
            open_for: Duration::from_millis(common.open_ms.into()),
        }))
    }
}

impl Place {
    pub(crate) fn at(route: Route) -> Self {
        Self { route, from: None }
    }

    fn parse(query: &str) -> Result<Self> {
        let (route, from) = (read(query)?, read::<Common>(query)?.from);
        Ok(Self { route, from })
    }

    pub(crate) fn url(&self) -> String {
        match &self.from {
            Some(cursor) => self.route.url_from(cursor),
            None => self.route.url(),
        }
    }

    /// The parameter that brings an action back here.
    pub(crate) fn as_back(&self) -> String {
        query_of(&[("back", &self.url()[1..])])
    }
}

fn read<T: DeserializeOwned>(query: &str) -> Result<T> {
    let parameters = serde_urlencoded::from_str(query);
    parameters.map_err(|cause| Error::invalid_input(format!("the address is wrong: {cause}")))
}
