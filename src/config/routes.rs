//! `[[resilience.routes]]`: which policy a request runs under, by its method and path.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::Method;
use serde::Deserialize;

use super::ConfigError;
use super::tree::Node;
use crate::options::{ParseError, canonical};

const FORM: &str = "expected a path, with or without a method, such as \"GET /rates/{pair}\"";

/// matchit panics at a route with more.
const MOST_PARAMETERS: usize = 25;

#[derive(Debug, Default)]
pub struct Routes {
    /// The most specific comes first.
    list: Vec<Route>,
    /// Each gives an index into `list`. One router would refuse `/{id}` beside `/{*rest}`, so there
    /// is one for each method and each position of `{*rest}`.
    routers: BTreeMap<(Methods, Option<usize>), matchit::Router<usize>>,
}

impl PartialEq for Routes {
    fn eq(&self, other: &Self) -> bool {
        self.list == other.list
    }
}

#[derive(Debug, PartialEq)]
pub struct Route {
    /// As it was written.
    pub text: String,
    pub policy: Arc<str>,
    pattern: Pattern,
}

/// One entry of `routes`.
#[derive(Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Route"))]
#[serde(deny_unknown_fields)]
pub(super) struct RouteEntry {
    /// A path as axum writes it, with or without a method: `GET /rates/{pair}`, `/admin/{*rest}`.
    r#match: String,
    /// The name of the policy.
    policy: String,
}

/// Patterns sort by how specific they are. Of two that match a request, the first wins.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Pattern {
    segments: Vec<Segment>,
    method: Methods,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Segment {
    Exact(String),
    /// `{name}`, after a prefix or none. A longer prefix comes first.
    Parameter(std::cmp::Reverse<String>),
    /// `{*name}`
    Rest,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Methods {
    Only(String),
    /// A route for GET answers HEAD too.
    GetAndHead,
    Any,
}

impl Routes {
    pub(super) fn read(list: &Node) -> Result<Self, ConfigError> {
        let cure = "expected a list of tables; in TOML, begin each with [[resilience.routes]]";
        let mut routes = Vec::new();
        for node in list.items().ok_or_else(|| list.error(cure))? {
            let RouteEntry { r#match: text, policy } = RouteEntry::deserialize(&node)?;
            let at = |key| node.get(key).unwrap_or(&node);
            if canonical(&policy).is_empty() {
                return Err(at("policy").error("a name must not be empty"));
            }
            let pattern = Pattern::parse(&text).map_err(|error| at("match").error(error))?;
            routes.push((Route { text, policy: policy.into(), pattern }, at("match").clone()));
        }
        routes.sort_by(|a, b| a.0.pattern.cmp(&b.0.pattern));
        if let Some([(first, _), (_, twin)]) =
            routes.windows(2).find(|pair| pair[0].0.pattern == pair[1].0.pattern)
        {
            return Err(twin.error(format_args!("{:?} matches the same requests", first.text)));
        }
        let mut this = Self::default();
        for (route, node) in routes {
            this.push(route).map_err(|error| node.error(error))?;
        }
        Ok(this)
    }

    fn push(&mut self, route: Route) -> Result<(), matchit::InsertError> {
        let Pattern { segments, method } = &route.pattern;
        let rest_at = segments.iter().position(|segment| *segment == Segment::Rest);
        let router = self.routers.entry((method.clone(), rest_at)).or_default();
        let path: String = segments.iter().map(Segment::for_matchit).collect();
        if rest_at.is_some() {
            router.insert(format!("{path}{{*rest}}"), self.list.len())?;
        }
        // For a route with `{*rest}` this is the empty rest, which matchit alone would not match.
        router.insert(path, self.list.len())?;
        self.list.push(route);
        Ok(())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.list.iter()
    }

    pub fn find(&self, method: &Method, path: &str) -> Option<&Route> {
        let routers = self.routers.iter().filter(|((methods, _), _)| methods.has(method));
        self.list.get(routers.filter_map(|(_, router)| Some(*router.at(path).ok()?.value)).min()?)
    }
}

impl Pattern {
    fn parse(text: &str) -> Result<Self, ParseError> {
        let (method, path) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [path] => (Methods::Any, path),
            [method, path] => (Methods::parse(&method.to_uppercase())?, path),
            _ => return Err(ParseError(FORM)),
        };
        let path =
            path.strip_prefix('/').filter(|it| !it.contains(['?', '#'])).ok_or(ParseError(FORM))?;
        let segments: Vec<_> = path.split('/').map(Segment::parse).collect::<Result<_, _>>()?;
        if segments.iter().rev().skip(1).any(|segment| *segment == Segment::Rest) {
            return Err(ParseError("{*rest} must come last"));
        }
        if segments.iter().filter(|it| matches!(it, Segment::Parameter(_))).count()
            > MOST_PARAMETERS
        {
            return Err(ParseError("a path may have 25 parameters at most; end it with {*rest}"));
        }
        Ok(Self { segments, method })
    }
}

impl Segment {
    /// With its leading slash. [`Routes::push`] adds what follows that of `{*rest}`.
    fn for_matchit(&self) -> String {
        match self {
            Self::Exact(text) => format!("/{text}"),
            Self::Parameter(prefix) => format!("/{}{{name}}", prefix.0.replace('}', "}}")),
            Self::Rest => "/".into(),
        }
    }

    fn parse(text: &str) -> Result<Self, ParseError> {
        let braces = text.strip_suffix('}').and_then(|text| text.split_once('{'));
        let is_name = |name: &str| !name.is_empty() && !name.contains(['{', '}', '*']);
        match braces {
            _ if text.starts_with([':', '*']) => {
                Err(ParseError("write {name} and {*rest}, not :name and *rest"))
            }
            Some(("", name)) if name.strip_prefix('*').is_some_and(is_name) => Ok(Self::Rest),
            Some((prefix, name)) if is_name(name) => {
                Ok(Self::Parameter(std::cmp::Reverse(prefix.into())))
            }
            _ if text.contains(['{', '}']) => Err(ParseError("a {name} must end its segment")),
            _ => Ok(Self::Exact(text.into())),
        }
    }
}

impl Methods {
    /// A mistyped method would never match, so only the standard ones are taken.
    fn parse(name: &str) -> Result<Self, ParseError> {
        match name {
            "GET" => Ok(Self::GetAndHead),
            "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE" | "OPTIONS" | "TRACE" | "CONNECT" => {
                Ok(Self::Only(name.into()))
            }
            _ => {
                Err(ParseError("expected one method such as GET or POST before the path, or none"))
            }
        }
    }

    fn has(&self, method: &Method) -> bool {
        match self {
            Self::Only(name) => method == name.as_str(),
            Self::GetAndHead => method == Method::GET || method == Method::HEAD,
            Self::Any => true,
        }
    }
}
