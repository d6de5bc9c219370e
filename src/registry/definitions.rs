//! What the configuration and the code say of each name, and what that adds up to.

use std::collections::BTreeMap;
use std::iter;
use std::sync::Arc;

use crate::config::{Config, ConfigError, DEFAULT, Routes};
use crate::engine::Drain;
use crate::layers::builder::PolicyBuilder;
use crate::layers::table::PolicyOptions;
use crate::options::{Check, canonical};
use crate::store::{Fleet, Link};

pub type Definition = Arc<dyn Fn(PolicyBuilder) -> PolicyBuilder + Send + Sync>;

#[derive(Clone, Default)]
pub struct Definitions {
    pub config: Arc<Config>,
    /// Names, and what the code says that they extend.
    pub bases: Vec<(String, String)>,
    code: Vec<(String, Definition)>,
    pub own_store: Option<Arc<Link>>,
}

impl From<Config> for Definitions {
    fn from(config: Config) -> Self {
        Self { config: Arc::new(config), ..Self::default() }
    }
}

impl Definitions {
    pub fn add(&mut self, name: &str, definition: Definition) {
        self.code.push((name.to_owned(), definition));
    }

    pub fn resolve(&self) -> Result<Settings, ConfigError> {
        let mut settings = match self.bases.as_slice() {
            [] => Settings::from(&*self.config),
            bases => Settings::from(&self.config.extended(bases)?),
        };
        // Other names may start from the default, so it comes first.
        let (default, others): (Vec<_>, Vec<_>) =
            self.code.iter().partition(|(name, _)| canonical(name) == DEFAULT);
        for (name, define) in default.into_iter().chain(others) {
            settings.insert(name, run(name, define, settings.get(name).0)?);
        }
        for (name, policy) in settings.policies() {
            self.check_store(name, policy)?;
        }
        Ok(settings)
    }

    /// Refuses a shared strategy that has no store, or one that cannot keep its state.
    pub fn check_store(&self, name: &str, policy: &PolicyBuilder) -> Result<(), ConfigError> {
        let Some(key) = policy.options.first_shared() else { return Ok(()) };
        let limiter = policy.options.rate_limiter.as_ref();
        let cure = match self.own_store {
            None if !self.config.states_store => format!(
                "`{key}.shared` is set, but there is no store; call `use_store` first, or set \
                 `store.url`, to \"none\" if each process is meant to keep its own state"
            ),
            // A store of the user's own would count a cost of 1,000 as one call.
            Some(_) if limiter.is_some_and(|it| it.shared && it.needs_more_than_a_count()) => {
                "a shared limiter with `also`, `plans`, `headers` or `follow_server` needs Redis, \
                 and not a store of your own"
                    .into()
            }
            _ => return Ok(()),
        };
        Err(ConfigError::new(format_args!("policy {name:?}"), cure))
    }

    /// The store to use. The `current` connection stays if it leads to the same keys.
    pub fn connect(&self, current: Option<Fleet>) -> Option<Fleet> {
        let options = Arc::new(self.config.store().cloned().unwrap_or_default());
        let same = current.filter(|fleet| {
            (&fleet.options.url, &fleet.options.prefix) == (&options.url, &options.prefix)
        });
        let kept = self.own_store.clone().or(same.map(|fleet| fleet.link));
        Some(Fleet::new(kept.or_else(|| Link::open(&options).map(Arc::new))?, options))
    }
}

/// Runs a definition over what the name had before.
pub fn run(
    name: &str,
    define: &Definition,
    before: PolicyBuilder,
) -> Result<PolicyBuilder, ConfigError> {
    if canonical(name).is_empty() {
        return Err(ConfigError::in_code(name, "a policy's name must not be empty"));
    }
    let policy = define(before);
    policy.options.check().map_err(|invalid| ConfigError::in_code(name, invalid))?;
    Ok(policy)
}

#[derive(Clone, Default)]
pub struct Settings {
    /// The name's spelling and its checked settings, by canonical name.
    policies: BTreeMap<String, (String, PolicyBuilder)>,
    /// The policy that each one extends, unless that is a preset.
    parents: BTreeMap<String, String>,
    pub routes: Arc<Routes>,
    pub fleet: Option<Fleet>,
    pub drain: Arc<Drain>,
}

impl From<&Config> for Settings {
    fn from(config: &Config) -> Self {
        let entry = |(name, options): (&str, &PolicyOptions)| {
            (canonical(name), (name.to_owned(), PolicyBuilder::new(options.clone())))
        };
        let policies = config.policies().map(entry).collect();
        let (parents, routes) = (config.parents(), config.routes.clone());
        Self { policies, parents, routes, ..Self::default() }
    }
}

impl Settings {
    /// The settings that a name resolves to, and whether they are its own.
    pub fn get(&self, name: &str) -> (PolicyBuilder, bool) {
        let own = self.policies.get(&canonical(name));
        let policy = own.or_else(|| self.policies.get(DEFAULT)).map(|(_, policy)| policy.clone());
        (policy.unwrap_or_else(|| PolicyBuilder::new(PolicyOptions::default())), own.is_some())
    }

    /// Returns a name's settings with the code that it inherits from the policies that it extends.
    pub fn with_inherited_code(&self, name: &str) -> (PolicyBuilder, bool) {
        let (mut policy, is_own) = self.get(name);
        let key = if is_own { canonical(name) } else { DEFAULT.into() };
        for parent in iter::successors(self.parents.get(&key), |key| self.parents.get(*key)) {
            if let Some((_, parent)) = self.policies.get(parent) {
                policy.code.inherit(&parent.code);
            }
        }
        (policy, is_own)
    }

    /// Whether other names take over what is defined for this one.
    pub fn is_inherited(&self, name: &str) -> bool {
        let key = canonical(name);
        key == DEFAULT || self.parents.values().any(|parent| *parent == key)
    }

    /// Returns the settings that the name had before.
    pub fn insert(&mut self, name: &str, policy: PolicyBuilder) -> Option<(String, PolicyBuilder)> {
        // A name that only the code defines starts from `default`.
        if !self.defines(&canonical(name))
            && let Some(parent) = self.parents.get(DEFAULT)
        {
            self.parents.insert(canonical(name), parent.clone());
        }

        self.policies.insert(canonical(name), (name.to_owned(), policy))
    }

    pub fn defines(&self, canonical_name: &str) -> bool {
        self.policies.contains_key(canonical_name)
    }

    pub fn policies(&self) -> impl Iterator<Item = (&str, &PolicyBuilder)> {
        self.policies.values().map(|(name, policy)| (name.as_str(), policy))
    }
}
