//! Finds the route whose quotas apply to a request.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::iter::{once, once_with};
use std::sync::Arc;

use http::Method;
use http::request::Parts;

use crate::error::Error;
use crate::middleware::{self, host, original_uri};
use crate::naming::push_path;
use crate::rate_limit::quota::plan::Plan;

const MAX_ROUTE: usize = 1024;

/// A method that is not among these is more likely a slip than meant.
const METHODS: [&str; 19] = [
    "GET",
    "HEAD",
    "POST",
    "PUT",
    "PATCH",
    "DELETE",
    "OPTIONS",
    "TRACE",
    "CONNECT",
    "QUERY",
    "PURGE",
    "PROPFIND",
    "PROPPATCH",
    "MKCOL",
    "COPY",
    "MOVE",
    "LOCK",
    "UNLOCK",
    "REPORT",
];

/// A route as the application gives it: `/orders`, or `POST /orders`.
pub(super) struct Route<'a> {
    method: Option<&'static str>,
    path: &'a str,
}

#[derive(Default)]
pub(super) struct Routes {
    as_written: HashMap<String, Plans>,
    /// Those without parameters, spelled as `Key::path` does.
    paths: HashMap<Vec<u8>, Plans>,
    /// Those with parameters, the most specific first.
    templates: Vec<(Vec<Segment>, Plans)>,
}

/// The plans of one route, each for a method or for all others.
#[derive(Default)]
struct Plans(Vec<(Option<&'static str>, Arc<Plan>)>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Segment {
    Literal(Vec<u8>),
    /// A parameter between two texts.
    Affixed(String, String),
    Parameter,
    /// A catch-all after a text.
    Rest(String),
}

impl<'a> Route<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, Error> {
        if text.len() > MAX_ROUTE {
            let size = text.len();
            return Err(Error::config(format!(
                "a route has at most {MAX_ROUTE} bytes, not {size}"
            )));
        }
        let words = text.split_once(char::is_whitespace);
        let Some((word, path)) = words.filter(|_| !text.starts_with('/')) else {
            return Ok(Self {
                method: None,
                path: text,
            });
        };
        let method = METHODS.into_iter().find(|it| it.eq_ignore_ascii_case(word));
        if method.is_none() {
            let fix = "name one HTTP method, as in `POST /orders`, or none for all";
            return Err(Error::config(format!("the route {text:?}: {fix}")));
        }
        let path = path.trim_start();
        Ok(Self { method, path })
    }

    /// Key names hold this text. The slash comes first, since it ends the window there.
    pub(super) fn stored(&self) -> String {
        match self.method {
            Some(method) => format!("{} {method}", self.path),
            None => self.path.to_owned(),
        }
    }
}

impl Plans {
    fn get(&self, method: Option<&str>) -> Option<&Arc<Plan>> {
        let found = self.0.iter().find(|(own, _)| *own == method);
        found.map(|(_, plan)| plan)
    }

    /// False if the method has one already.
    fn add(&mut self, method: Option<&'static str>, plan: &Arc<Plan>) -> bool {
        let is_new = self.get(method).is_none();
        self.0.extend(is_new.then(|| (method, Arc::clone(plan))));
        is_new
    }

    /// A `HEAD` runs the handler of `GET`.
    fn find(&self, method: &Method) -> Option<&Arc<Plan>> {
        let as_get = || self.get(Some("GET")).filter(|_| method == Method::HEAD);
        (self.get(Some(method.as_str())).or_else(as_get)).or_else(|| self.get(None))
    }
}

impl Routes {
    pub(super) fn is_empty(&self) -> bool {
        self.as_written.is_empty()
    }

    pub(super) fn get(&self, route: &Route<'_>) -> Option<&Arc<Plan>> {
        self.as_written.get(route.path)?.get(route.method)
    }

    /// The error says why the route could never apply.
    pub(super) fn add(&mut self, route: &Route<'_>, plan: &Arc<Plan>) -> Result<(), &'static str> {
        let (&Route { method, path }, segments) = (route, parse(route.path)?);
        if !(self.as_written.entry(path.into()).or_default()).add(method, plan) {
            return Err("it is listed twice");
        }
        if (segments.iter()).all(|segment| matches!(segment, Segment::Literal(_))) {
            self.paths
                .entry(normal(path))
                .or_default()
                .add(method, plan);
            return Ok(());
        }
        let found = (self.templates).binary_search_by(|(known, _)| known.cmp(&segments));
        let (Ok(at) | Err(at)) =
            found.inspect_err(|&at| self.templates.insert(at, (segments, Plans::default())));
        let is_new = self.templates[at].1.add(method, plan);
        is_new
            .then_some(())
            .ok_or("it is listed twice, with other names for its parameters")
    }

    /// Inside `nest`, a route may be written with or without the prefix.
    pub(super) fn find(&self, request: &Parts) -> Result<Option<&Arc<Plan>>, Error> {
        if self.is_empty() {
            return Ok(None);
        }
        host::check_path(request)?;
        let (route, path) = (middleware::route(request), original_uri(request).path());
        let (method, is_routed) = (&request.method, host::has_routed(request));
        let inner = || {
            let inner_path = request.uri.path();
            let prefix = path.strip_suffix(inner_path);
            let prefix = prefix.or((inner_path == "/").then_some(path))?;
            let depth = prefix.matches('/').count();
            let inner_route = route.map(|route| {
                let start = route.match_indices('/').nth(depth);
                start.map_or("/", |(start, _)| &route[start..])
            });
            (depth > 0).then_some((inner_route, inner_path))
        };
        let spellings = || once(Some((route, path))).chain(once_with(inner)).flatten();
        let listed =
            spellings().find_map(|(route, path)| self.find_as(method, route, path, is_routed));
        Ok(listed.or_else(|| spellings().find_map(|(_, path)| self.catch_all(method, path))))
    }

    /// A path comes before the pattern of its route.
    fn find_as(
        &self,
        method: &Method,
        route: Option<&str>,
        path: &str,
        is_routed: bool,
    ) -> Option<&Arc<Plan>> {
        let written = |text: &str| self.as_written.get(text)?.find(method);
        let respelled = || {
            let path = normal(path);
            let routed = route.filter(|route| is_routed && !route.is_empty());
            let exact = self.paths.get(&path).and_then(|plans| plans.find(method));
            exact.or_else(|| self.template_for(method, routed, &path))
        };
        (written(path).or_else(respelled)).or_else(|| route.and_then(written))
    }

    /// A router knows best, as `/orders/new` may be another route than `/orders/{id}`.
    fn template_for(
        &self,
        method: &Method,
        routed: Option<&str>,
        path: &[u8],
    ) -> Option<&Arc<Plan>> {
        self.templates.first()?;
        let routed = routed.map(parse).transpose().ok()?;
        let mut fitting = self.templates.iter().filter(|(known, _)| match &routed {
            Some(segments) => known == segments,
            None => fits(known, path),
        });
        fitting.find_map(|(_, plans)| plans.find(method))
    }

    /// It covers every route below it that is not listed itself.
    fn catch_all(&self, method: &Method, path: &str) -> Option<&Arc<Plan>> {
        let path = LazyCell::new(|| normal(path));
        let mut fitting = self.templates.iter().filter(|(known, _)| {
            matches!(known.last(), Some(Segment::Rest(_))) && fits(known, &path)
        });
        fitting.find_map(|(_, plans)| plans.find(method))
    }
}

fn normal(path: &str) -> Vec<u8> {
    let mut normal = Vec::with_capacity(path.len());
    push_path(&mut normal, path);
    normal
}

fn parse(route: &str) -> Result<Vec<Segment>, &'static str> {
    let rest = route.strip_prefix('/');
    let rest = rest.ok_or("a route or gRPC method starts with a slash")?;
    let segments: Vec<Segment> = rest.split('/').map(segment).collect::<Result<_, _>>()?;
    let mut before_last = segments.iter().rev().skip(1);
    if before_last.any(|segment| matches!(segment, Segment::Rest(_))) {
        return Err("`{*rest}` can only end a route");
    }
    Ok(segments)
}

fn segment(text: &str) -> Result<Segment, &'static str> {
    const SYNTAX: &str = "write a parameter as `{id}`, and the rest of a path as `{*rest}`";
    if text.contains(['?', '#']) || text.contains(char::is_whitespace) {
        return Err("a route has no query, fragment or space");
    }
    // Doubled braces are axum's way to write plain ones.
    let unescaped = text.replace("{{", "%7B").replace("}}", "%7D");
    let is_plain = |text: &str| !text.contains(['{', '}', '*', '<', '>']);
    let Some((before, rest)) = unescaped.split_once('{') else {
        let is_foreign = text.starts_with(':') || (text.starts_with('[') && text.ends_with(']'));
        if is_foreign || !is_plain(&unescaped) {
            return Err(SYNTAX);
        }
        return Ok(Segment::Literal(
            normal(&format!("/{unescaped}")).split_off(1),
        ));
    };
    let (name, after) = rest.split_once('}').ok_or(SYNTAX)?;
    let bare_name = name.strip_prefix('*').unwrap_or(name);
    if bare_name.is_empty() || ![before, bare_name, after].into_iter().all(is_plain) {
        return Err(SYNTAX);
    }
    match (name.starts_with('*'), before, after) {
        (true, _, "") => Ok(Segment::Rest(before.into())),
        (true, ..) => Err(SYNTAX),
        (false, "", "") => Ok(Segment::Parameter),
        (false, ..) => Ok(Segment::Affixed(before.into(), after.into())),
    }
}

fn fits(template: &[Segment], path: &[u8]) -> bool {
    let mut unread = Some(path.get(1..).unwrap_or_default());
    for segment in template {
        let Some(rest) = unread else {
            return false;
        };
        let mut halves = rest.splitn(2, |&byte| byte == b'/');
        let text = halves.next().unwrap_or_default();
        unread = halves.next();
        let is_match = match segment {
            Segment::Literal(literal) => text == literal,
            Segment::Parameter => !text.is_empty(),
            Segment::Affixed(before, after) => {
                let value = text.strip_prefix(before.as_bytes());
                let value = value.and_then(|value| value.strip_suffix(after.as_bytes()));
                value.is_some_and(|value| !value.is_empty())
            }
            Segment::Rest(before) => {
                return rest.len() > before.len() && rest.starts_with(before.as_bytes());
            }
        };
        if !is_match {
            return false;
        }
    }
    unread.is_none()
}
