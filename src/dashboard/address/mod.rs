//! What a query string asks for: the `route` of a page, an `action`, or an asset.

pub(super) mod action;
pub(super) mod route;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::action::{Action, Done};
use self::route::Route;
use crate::error::{Error, Result};

pub(crate) enum Target {
    Page(Visit),
    Action(Action),
    Asset(String),
}

pub(crate) struct Visit {
    pub(crate) route: Route,
    /// The cursor of the first row.
    pub(crate) from: Option<String>,
    /// What the action before this page did.
    pub(crate) outcome: Option<String>,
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
            (None, Some(_), None) => return read(&query).map(Self::Action),
            (None, None, Some(name)) => return Ok(Self::Asset(name)),
            _ => {
                let message = "an address has only one of `page`, `action` and `asset`";
                return Err(Error::invalid_input(message));
            }
        };
        Ok(Self::Page(Visit {
            route,
            from: common.from,
            outcome: common.done.map(|done| done.message(common.count)),
        }))
    }
}

fn read<T: DeserializeOwned>(query: &str) -> Result<T> {
    let parameters = serde_urlencoded::from_str(query);
    parameters.map_err(|cause| Error::invalid_input(format!("the address is wrong: {cause}")))
}
