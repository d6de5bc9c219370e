//! Looks into errors whose type is known only at run time.

use std::any::{Any, TypeId};
use std::error::Error;
use std::sync::Arc;
use std::{fmt, io, iter};

use parking_lot::RwLock;

use super::BoxError;

/// Calls `$each!` with every error type that this crate can recognise behind an `Any`.
macro_rules! known_errors {
    ($each:ident) => {
        $each!(std::io::Error);
        #[cfg(feature = "axum")]
        $each!(axum::Error);
        #[cfg(feature = "hyper")]
        $each!(hyper::Error);
        #[cfg(feature = "hyper")]
        $each!(hyper_util::client::legacy::Error);
        #[cfg(feature = "reqwest")]
        $each!(reqwest::Error);
        #[cfg(feature = "reqwest-012")]
        $each!(reqwest012::Error);
        #[cfg(feature = "grpc")]
        $each!(tonic::Status);
        #[cfg(feature = "grpc")]
        $each!(tonic::transport::Error);
        #[cfg(any(feature = "postgres", feature = "mysql"))]
        $each!(sqlx::Error);
        #[cfg(feature = "tiberius")]
        $each!(tiberius::error::Error);
        #[cfg(feature = "tokio-postgres")]
        $each!(tokio_postgres::Error);
        #[cfg(feature = "tokio-postgres")]
        $each!(deadpool_postgres::PoolError);
        #[cfg(feature = "redis")]
        $each!(redis::RedisError);
    };
}
pub(super) use known_errors;

/// How many sources are searched. The bound is needed because a chain can be a cycle.
const MOST_SOURCES: usize = 32;

pub fn as_error(any: &dyn Any) -> Option<&(dyn Error + 'static)> {
    macro_rules! try_as {
        ($type:ty) => {
            if let Some(error) = any.downcast_ref::<$type>() {
                return Some(error);
            }
        };
    }
    known_errors!(try_as);
    // Its own `source` skips the error that it wraps.
    #[cfg(feature = "reqwest-middleware")]
    match any.downcast_ref() {
        Some(reqwest_middleware::Error::Reqwest(error)) => return Some(error),
        Some(reqwest_middleware::Error::Middleware(error)) => return Some(error.as_ref()),
        None => {}
    }
    if let Some(error) = any.downcast_ref::<anyhow::Error>() {
        return Some(error.as_ref());
    }
    any.downcast_ref::<BoxError>().map(|boxed| &**boxed as _)
}

/// Finds an `E`: the error itself, or one of its sources.
pub fn find<'a, E: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a E> {
    sources(error).find_map(|error| error.downcast_ref())
}

/// The error itself, and then its sources.
pub fn sources<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |error| next(*error)).take(MOST_SOURCES)
}

fn next<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    // The `source` of an `Arc` skips the error that it holds, which is where redis keeps its own.
    if let Some(shared) = error.downcast_ref::<Arc<dyn Error + Send + Sync>>() {
        return Some(&**shared);
    }
    // The `source` of an `io::Error` skips the error that it wraps.
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    }
}

/// The way into an error whose type this crate does not know.
pub type Opener = Arc<dyn Fn(&dyn Any) -> Option<&(dyn Error + 'static)> + Send + Sync>;

/// The user's own error types that a call or a definition has shown to be errors. A
/// `PolicyError<E>` asks only `Debug` of `E`, so it has no other way to reach the message.
static INTRODUCED: RwLock<Vec<(TypeId, Opener)>> = RwLock::new(Vec::new());

pub fn introduce<E: 'static>(
    open: impl Fn(&E) -> Option<&(dyn Error + 'static)> + Send + Sync + 'static,
) {
    let is_known = INTRODUCED.read().iter().any(|(id, _)| *id == TypeId::of::<E>());
    if !is_known {
        let open: Opener = Arc::new(move |error| open(error.downcast_ref()?));
        INTRODUCED.write().push((TypeId::of::<E>(), open));
    }
}

/// Like [`as_error`], for types that were [introduced](introduce) too.
pub fn as_shown_error(any: &dyn Any) -> Option<&(dyn Error + 'static)> {
    as_error(any).or_else(|| {
        let open = INTRODUCED.read().iter().find(|(id, _)| *id == any.type_id())?.1.clone();
        open(any)
    })
}

/// Shows an error's message where that can be reached, and its debug form otherwise.
pub struct Message<'a, E>(pub &'a E);

impl<E: fmt::Debug + 'static> fmt::Display for Message<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let any: &dyn Any = self.0;
        let text = any.downcast_ref::<String>().map(String::as_str).or(any.downcast_ref().copied());
        match (as_shown_error(any), text) {
            (Some(error), _) => write!(f, "{error}"),
            (None, Some(text)) => f.write_str(text),
            (None, None) => write!(f, "{:?}", self.0),
        }
    }
}
