//! Policies from files, text and the environment.
//!
//! Each source becomes a [tree](tree::Node) with canonical keys, in which every value remembers
//! where it was written. The trees are merged, `extends` is resolved, and only then are the
//! options read, so that any mistake can be traced to its source.

pub mod check;
mod de;
mod error;
#[cfg(feature = "figment")]
mod figment;
mod near_misses;
mod policies;
mod raw;
mod routes;
#[cfg(feature = "schema")]
mod schema;
mod sources;
mod tree;
#[cfg(feature = "yaml")]
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub use error::ConfigError;
pub(crate) use error::nearest;
#[cfg(feature = "rehearse")]
pub(crate) use error::suggest;
pub(crate) use near_misses::is_typo;

pub(crate) use routes::Routes;
use serde::de::DeserializeOwned;
pub(crate) use sources::File;
use sources::Format;
use tree::Node;

use crate::layers::inspect::Finding;
use crate::layers::table::PolicyOptions;
use crate::options::{EndpointUrl, canonical};
use crate::store::StoreOptions;

/// The policy that undefined names resolve to.
pub(crate) const DEFAULT: &str = "default";

/// A configuration that has been read and checked. A [`Registry`](crate::Registry) is made from
/// one.
#[derive(Clone, Default)]
pub struct Config {
    /// The name as it was written and the options, by canonical name.
    policies: BTreeMap<String, (String, PolicyOptions)>,
    store: Option<StoreOptions>,
    /// Whether it names a store, or says that it has none on purpose.
    pub(crate) states_store: bool,
    pub(crate) routes: Arc<Routes>,
    /// The sources that the policies were read from.
    section: Option<Node>,
    /// Warnings of top-level tables that may have been meant for us.
    unread_tables: Vec<Finding>,
    document: Option<Arc<File>>,
    /// What a reload reads again.
    pub(crate) file: Option<Arc<File>>,
}

impl Config {
    /// Reads a `.toml`, `.json` or `.yaml` file of up to 4 MiB, and then the `RESILIENCE__…`
    /// variables.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, or has a mistake. The message names the source, the key and the
    /// cure.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::of_file(File::read(path.as_ref())?)
    }

    pub(crate) fn of_file(file: Arc<File>) -> Result<Self, ConfigError> {
        let (section, unread_tables) = file.section()?;
        let config = Self::merge([section].into_iter().chain(sources::environment()?))?;
        Ok(Self { unread_tables, document: Some(file.clone()), file: Some(file), ..config })
    }

    /// A variable names its endpoint by position. Refuses a configuration in which the key that one
    /// gave to an endpoint in `before` would go to another.
    pub(crate) fn keeps_keys_of(&self, before: &Self) -> Result<(), ConfigError> {
        fn keys(config: &Config) -> impl Iterator<Item = (&Node, EndpointUrl)> {
            let all = config.section.iter().flat_map(Node::headers_from_variables);
            all.filter_map(|(key, url)| Some((key, url.parse().ok()?)))
        }
        let lists = before.policies().filter_map(|(_, options)| options.endpoints.as_ref());
        let listed: BTreeSet<_> = lists.flat_map(|it| it.all()).map(|it| it.url.name()).collect();
        for (key, url) in keys(self) {
            // An endpoint may get another path, unless that makes it one that was listed beside it.
            let is_same = |old: &EndpointUrl| {
                old.name() == url.name()
                    || (old.authority == url.authority && !listed.contains(url.name()))
            };
            let mut holders = keys(before).filter(|(old, _)| old.text() == key.text()).peekable();
            if holders.peek().is_some() && !holders.any(|(_, old)| is_same(&old)) {
                return Err(key.error("this would now go to another host or endpoint; keep each endpoint at its place in the list, or restart with variables that match"));
            }
        }
        Ok(())
    }

    fn of_text(text: &str, format: Format) -> Result<Self, ConfigError> {
        let name = ["TOML text", "JSON text", "YAML text"][format as usize];
        let document = File::of_text(text, format, name);
        let (section, unread_tables) = document.section()?;
        Ok(Self { unread_tables, document: Some(document), ..Self::merge([section])? })
    }

    /// Reads TOML text alone.
    ///
    /// # Errors
    ///
    /// The first mistake, with its key and its cure.
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        Self::of_text(text, Format::Toml)
    }

    /// Reads JSON text alone. It may have comments and trailing commas.
    ///
    /// As in .NET, it may also have a byte order mark, quoted numbers, `null` for a key that is not
    /// set, numbers for `BackoffType` and `TimeoutType`, and keys such as `Retry:MaxRetries`.
    ///
    /// # Errors
    ///
    /// The first mistake, with its key and its cure.
    #[cfg(feature = "json")]
    pub fn from_json(text: &str) -> Result<Self, ConfigError> {
        Self::of_text(text, Format::Json)
    }

    /// Reads YAML text alone.
    ///
    /// The text must be one document. Its aliases may expand to at most 100,000 values or 10 MiB.
    /// As in every format, it may nest at most 64 levels deep.
    ///
    /// # Errors
    ///
    /// The first mistake, with its key and its cure.
    #[cfg(feature = "yaml")]
    pub fn from_yaml(text: &str) -> Result<Self, ConfigError> {
        Self::of_text(text, Format::Yaml)
    }

    /// Reads the `RESILIENCE__…` variables alone.
    ///
    /// # Errors
    ///
    /// The first mistake, with its key and its cure.
    pub fn from_env() -> Result<Self, ConfigError> {
        Self::merge(sources::environment()?)
    }

    /// Reads the `resilience` section of the application's own configuration. Where its providers
    /// spell one key in different ways, the later provider wins.
    ///
    /// # Errors
    ///
    /// The first mistake, with its key and its cure.
    #[cfg(feature = "figment")]
    pub fn from_figment(figment: &::figment::Figment) -> Result<Self, ConfigError> {
        let (sections, unread_tables) = figment::sections(figment)?;
        Ok(Self { unread_tables, ..Self::merge(sections)? })
    }

    /// Every policy with what it inherits, `default` among them.
    pub fn policies(&self) -> impl Iterator<Item = (&str, &PolicyOptions)> {
        self.policies.values().map(|(name, options)| (name.as_str(), options))
    }

    /// The policy of this name, if the configuration defines it.
    pub fn policy(&self, name: &str) -> Option<&PolicyOptions> {
        self.policies.get(&canonical(name)).map(|(_, options)| options)
    }

    /// The `store` table, if there is one.
    pub fn store(&self) -> Option<&StoreOptions> {
        self.store.as_ref()
    }

    /// Reads a section of the application's own from the same file or text, whatever its format.
    /// Keys match as ours do, and variables play no part.
    ///
    /// ```
    /// let config = tower_policy::Config::from_yaml("{ hosts: [a, b], resilience: {} }")?;
    /// assert_eq!(config.section("hosts")?, Some(vec!["a".to_owned(), "b".to_owned()]));
    /// # Ok::<_, tower_policy::ConfigError>(())
    /// ```
    ///
    /// `T` may be made of structs, maps, lists, options, plain enums, text, numbers and booleans.
    ///
    /// # Errors
    ///
    /// If the section does not fit `T`. The message names the key.
    pub fn section<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, ConfigError> {
        let node = self.document.as_ref().map(|document| document.part(key)).transpose()?.flatten();
        node.map(|node| T::deserialize(&node).map_err(ConfigError::without_value)).transpose()
    }

    /// The top-level keys of the file or text, as they are spelled. With them an application can
    /// find a typo in the name of a [section](Self::section) of its own.
    pub fn section_names(&self) -> Vec<String> {
        self.document.as_ref().map(|document| document.keys()).unwrap_or_default()
    }

    /// An error in this configuration as a whole.
    pub(crate) fn error(&self, problem: &str) -> ConfigError {
        let source = self.document.as_ref().map_or("the configuration", |document| &document.name);
        // An error of `section` names the source already.
        ConfigError::new(source, problem.strip_prefix(&format!("{source}: ")).unwrap_or(problem))
    }

    /// For each policy that extends another, that one. Both are canonical names.
    pub(crate) fn parents(&self) -> BTreeMap<String, String> {
        self.section.as_ref().map(policies::parents).unwrap_or_default()
    }

    /// The same configuration, in which each name extends its base unless it extends another.
    pub(crate) fn extended(&self, bases: &[(String, String)]) -> Result<Self, ConfigError> {
        let below = bases.iter().map(|(name, base)| policies::extending(name, base));
        Self::merge(below.chain(self.section.clone().map(Ok)).collect::<Result<Vec<_>, _>>()?)
    }

    fn merge(sections: impl IntoIterator<Item = Node>) -> Result<Self, ConfigError> {
        let sections = sections.into_iter().map(policies::expand_short_forms);
        sections
            .reduce(Node::merged)
            .map_or_else(|| Ok(Self::default()), |all| policies::read(&all))
    }
}

impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        self.policies == other.policies && self.store == other.store && self.routes == other.routes
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let policies: BTreeMap<_, _> = self.policies().collect();
        f.debug_struct("Config").field("policies", &policies).field("store", &self.store).finish()
    }
}
