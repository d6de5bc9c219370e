//! Reloads when the file changes, and not before its writer is done.
//!
//! Polling finds every change, through any symlink and on any file system. The kernel's events add
//! what polling cannot see: whether the file was replaced or written in place, and whether its
//! writer still has it open.

#![allow(clippy::disallowed_methods, reason = "files change in real time")]

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use notify::event::{AccessKind, AccessMode, EventKind, ModifyKind, RenameMode};
use notify::{Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::{Registry, Shared};
use crate::config::{Config, ConfigError, File};

const POLL: Duration = Duration::from_millis(100);
/// How long a file that was written in place must have been left alone.
const SETTLED: Duration = Duration::from_millis(100);
/// How long it must have been left alone if it has lost a policy or a strategy, or is broken.
const SURELY_SETTLED: Duration = Duration::from_millis(600);

/// How soon a file that could not be read is tried again.
const READ_AGAIN: Duration = Duration::from_secs(1);

impl Registry {
    /// [Reloads](Self::reload) within a second whenever the file changes: in place, by a rename,
    /// or through a symlink as in Kubernetes. It goes on, on a thread of its own, for as long as
    /// the registry or any of its layers exists.
    ///
    /// A bad file is logged and shown in the [snapshot](Self::snapshot), and changes nothing. A
    /// file that is written in place is left alone until its writer is done, and refused if it is
    /// the last one with its end cut off.
    ///
    /// # Errors
    ///
    /// If the registry was not made from a file, or the thread cannot be started.
    pub fn watch(&self) -> Result<(), ConfigError> {
        let (_changing, file) = (self.0.changing.lock(), self.file()?);
        if self.0.state.lock().reloads.is_watching {
            return Ok(());
        }
        let watch = FileWatch::new(Arc::downgrade(&self.0), file.clone());
        let thread = std::thread::Builder::new().name("tower-policy-watch".into());
        thread
            .spawn(|| watch.run())
            .map_err(|error| file.error(format_args!("cannot be watched: {error}")))?;
        self.0.state.lock().reloads.is_watching = true;
        Ok(())
    }
}

/// What is compared to notice a change.
#[derive(Default, PartialEq, Eq)]
struct Stamp {
    target: PathBuf,
    folder: Identity,
    file: Identity,
    length: u64,
    modified: Option<SystemTime>,
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let target = path.canonicalize().ok()?;
        let metadata = target.metadata().ok()?;
        Some(Self {
            folder: identity(&target.parent()?.metadata().ok()?),
            file: identity(&metadata),
            target,
            length: metadata.len(),
            modified: metadata.modified().ok(),
        })
    }
}

/// Tells a file or folder from an earlier one at its path. An inode's number may be used again.
type Identity = (u64, Option<SystemTime>);

fn identity(metadata: &std::fs::Metadata) -> Identity {
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(metadata);
    #[cfg(not(unix))]
    let inode = 0;
    (inode, metadata.created().ok())
}

struct FileWatch {
    registry: Weak<Shared>,
    /// The last text that was applied or refused.
    seen: Arc<File>,
    stamp: Stamp,
    events: (Sender<Event>, Receiver<Event>),
    /// The watcher of the folder that holds `stamp.target`.
    notifier: Option<RecommendedWatcher>,
    /// When the pending change was first seen.
    changed: Option<Instant>,
    is_replaced: bool,
    is_being_written: bool,
    /// How many have the file open. `touch` looks like a write, but may leave no writer to close it.
    openers: u32,
    /// When it was last tried, while it cannot be read.
    unread: Option<Instant>,
}

impl FileWatch {
    fn new(registry: Weak<Shared>, seen: Arc<File>) -> Self {
        let mut this = Self {
            registry,
            seen,
            stamp: Stamp::default(),
            events: mpsc::channel(),
            notifier: None,
            changed: None,
            is_replaced: false,
            is_being_written: false,
            openers: 0,
            unread: None,
        };
        this.look();
        this.is_replaced = false;
        this
    }

    fn run(mut self) {
        loop {
            std::thread::sleep(POLL);
            let Some(registry) = self.registry.upgrade().map(Registry) else { return };
            self.look();
            if let Some(changed) = self.changed.filter(|_| !self.is_being_written)
                && self.unread.is_none_or(|tried| tried < changed || tried.elapsed() > READ_AGAIN)
            {
                self.consider(&registry, changed);
            }
        }
    }

    /// Returns whether anything has happened to the file since the last look.
    fn look(&mut self) -> bool {
        let stamp = Stamp::of(&self.seen.path).unwrap_or_default();
        let mut has_changed = stamp != self.stamp;
        let has_moved = stamp.target != self.stamp.target;
        if has_moved || stamp.folder != self.stamp.folder {
            self.notifier = self.notify_of(&stamp.target);
            // Only a link that leads elsewhere is sure to bring a whole file. One that was missing,
            // or whose folder is new, may be in the making.
            self.is_replaced =
                has_moved && self.stamp != Stamp::default() && stamp != Stamp::default();
            (self.is_being_written, self.openers) = (false, 0);
        } else if has_changed && self.notifier.is_none() {
            (self.notifier, self.is_replaced) = (self.notify_of(&stamp.target), false);
        }
        for event in
            self.events.1.try_iter().filter(|event| event.paths.last() == Some(&stamp.target))
        {
            (self.is_replaced, self.is_being_written) = match event.kind {
                EventKind::Modify(ModifyKind::Name(RenameMode::To | RenameMode::Both)) => {
                    (true, false)
                }
                // Only Linux tells when a file is opened and closed.
                EventKind::Access(AccessKind::Open(_)) => {
                    self.openers = self.openers.saturating_add(1);
                    continue;
                }
                EventKind::Access(AccessKind::Close(AccessMode::Read)) => {
                    self.openers = self.openers.saturating_sub(1);
                    self.is_being_written &= self.openers > 0;
                    continue;
                }
                EventKind::Modify(ModifyKind::Data(_)) => (false, self.openers > 0),
                EventKind::Access(AccessKind::Close(AccessMode::Write)) => {
                    self.openers = 0;
                    (self.is_replaced, false)
                }
                EventKind::Create(_) | EventKind::Remove(_) => (false, false),
                _ => continue,
            };
            has_changed = true;
        }
        self.stamp = stamp;
        if has_changed {
            self.changed = Some(Instant::now());
        }
        has_changed
    }

    fn notify_of(&self, target: &Path) -> Option<RecommendedWatcher> {
        let (events, wanted, folder) = (self.events.0.clone(), target.to_owned(), target.parent()?);
        let pass_on = move |event: notify::Result<Event>| {
            if let Ok(event) = event
                && event.paths.contains(&wanted)
            {
                _ = events.send(event);
            }
        };
        let all = notify::Config::default().with_event_kinds(EventKindMask::ALL);
        let notifier = RecommendedWatcher::new(pass_on, all).and_then(|mut notifier| {
            notifier.watch(folder, RecursiveMode::NonRecursive).map(|()| notifier)
        });
        if let Err(error) = &notifier {
            tracing::warn!(%error, "the policies' file is watched by polling alone");
        }
        notifier.ok()
    }

    fn consider(&mut self, registry: &Registry, changed: Instant) {
        if !self.is_replaced && changed.elapsed() < SETTLED {
            return;
        }
        let _changing = registry.0.changing.lock();
        let (file, current) = (self.seen.read_again(), registry.config());
        if file.is_ok() {
            self.unread = None;
        }
        if file.as_ref().is_ok_and(|file| file.bytes == self.seen.bytes)
            && registry.0.state.lock().reloads.error.is_none()
        {
            self.changed = None;
            return;
        }
        let mut config = file.clone().and_then(Config::of_file);
        // A writer may have begun while the file was read.
        if self.look() && !self.is_replaced {
            return;
        }
        if !self.is_replaced {
            if config.as_ref().map_or(true, |config| takes_away(&current, config))
                && changed.elapsed() < SURELY_SETTLED
            {
                return;
            }
            config = config.and_then(|config| refuse_if_cut_off(&current, config));
        }
        match file {
            Ok(file) => {
                self.changed.take_if(|latest| *latest == changed);
                self.seen = file;
            }
            // The cause may pass, as a lack of descriptors does. It is logged once.
            Err(_) if self.unread.replace(Instant::now()).is_some() => return,
            Err(_) => {}
        }
        let _ = registry.apply_or_refuse(config);
    }
}

fn takes_away(old: &Config, new: &Config) -> bool {
    (old.store().is_some() && new.store().is_none())
        || old.routes.iter().count() > new.routes.iter().count()
        || old.policies().any(|(name, old)| {
            new.policy(name).is_none_or(|new| {
                old.order().iter().any(|strategy| !new.order().contains(strategy))
            })
        })
}

/// This is what a writer leaves behind who was killed, or whose disk was full.
fn refuse_if_cut_off(old: &Config, new: Config) -> Result<Config, ConfigError> {
    match (&old.file, &new.file) {
        (Some(was), Some(is))
            if *old != new
                && was.bytes.len() > is.bytes.len()
                && was.bytes.starts_with(&is.bytes) =>
        {
            Err(is.error(
                "it is the last version with its end cut off, so it may be half written; if that \
                 is meant, end it with a comment, or replace it by a rename",
            ))
        }
        _ => Ok(new),
    }
}
