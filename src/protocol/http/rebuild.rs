//! Request bodies of a type that this crate does not know, such as an SDK's own.

use std::any::type_name;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, Bytes};
use http::Request;
use http_body::Body;

use super::payload::Payload;
use super::{HttpCall, HttpRequest};
use crate::engine::BodyFailed;
use crate::engine::rules::{Builder, Inherit, Rules};
use crate::telemetry::Warning;

/// Makes a body for each attempt.
pub trait Rebuild<B>: Send {
    /// Waits until the first body can be made.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BodyFailed>> {
        Poll::Ready(Ok(()))
    }

    /// Whether the caller has yet to supply some of the body.
    fn is_waiting(&self) -> bool {
        false
    }

    fn rewind(&mut self) -> Result<(), &'static str> {
        Ok(())
    }

    fn next(&mut self) -> Option<B>;
}

type CopyBody<B> = Arc<dyn Fn(&B) -> Option<B> + Send + Sync>;

impl<O> Builder<O> {
    /// Says how to copy a request body of type `B`, so that its request can be retried. A body for
    /// which `copy` returns `None`, such as a stream, is sent once.
    ///
    /// ```
    /// # struct SdkBody;
    /// # impl SdkBody { fn try_clone(&self) -> Option<Self> { None } }
    /// tower_policy::Registry::new().define("storage", |policy| policy.copy_body(SdkBody::try_clone))?;
    /// # Ok::<_, tower_policy::ConfigError>(())
    /// ```
    ///
    /// If `B` has `From<Bytes>`, [`replay_body`](crate::PolicyLayer::replay_body) on the layer is
    /// shorter.
    pub fn copy_body<B: 'static>(
        mut self,
        copy: impl Fn(&B) -> Option<B> + Send + Sync + 'static,
    ) -> Self {
        self.code.set::<CopyBody<B>>(Arc::new(copy), Inherit::Yes);
        self
    }
}

/// Each copy is made ahead of its attempt, since the user's function may refuse.
struct Copies<B> {
    original: B,
    ready: Vec<B>,
    copy: CopyBody<B>,
}

impl<B: Send> Rebuild<B> for Copies<B> {
    fn rewind(&mut self) -> Result<(), &'static str> {
        self.ready.push((self.copy)(&self.original).ok_or("`copy_body` made no copy")?);
        Ok(())
    }

    fn next(&mut self) -> Option<B> {
        self.ready.pop()
    }
}

/// A type with only `From<Bytes>` cannot wrap a stream, so the body is read before the first attempt.
enum Gathered<B> {
    Reading { source: B, bytes: Vec<u8>, length: u64 },
    Whole(Bytes),
    Failed,
}

impl<B: Body + From<Bytes> + Unpin + Send> Rebuild<B> for Gathered<B> {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BodyFailed>> {
        while let Self::Reading { source, bytes, length } = self {
            let frame = ready!(Pin::new(source).poll_frame(cx));
            match frame {
                None if bytes.len() as u64 == *length => {
                    *self = Self::Whole(std::mem::take(bytes).into());
                }
                Some(Ok(frame)) if bytes.len() as u64 <= *length => {
                    if let Ok(data) = frame.into_data() {
                        bytes.put(data);
                    }
                }
                // The source has failed, or was not as long as it said.
                _ => *self = Self::Failed,
            }
        }
        Poll::Ready(if matches!(self, Self::Failed) { Err(BodyFailed) } else { Ok(()) })
    }

    fn is_waiting(&self) -> bool {
        !matches!(self, Self::Whole(_))
    }

    fn next(&mut self) -> Option<B> {
        let Self::Whole(bytes) = self else { return None };
        Some(bytes.clone().into())
    }
}

impl<Req: HttpRequest, Res> HttpCall<Req, Res> {
    /// Takes the user's way to copy a body that would otherwise be sent once.
    #[inline]
    pub fn copy_unknown_body(&mut self, rules: &Rules) {
        let may_go_again = self.may_go_again(rules);
        let Payload::Once { body, is_unwatched } = &mut self.payload else { return };
        if !may_go_again && !*is_unwatched {
            return;
        }
        match rules.code.get::<CopyBody<Req::Body>>() {
            Some(copy) => {
                if let Some(first) = body.as_ref().and_then(&*copy)
                    && let Some(original) = body.take()
                {
                    let copies = Copies { original, ready: vec![first], copy };
                    self.payload = Payload::Rebuilt(Box::new(copies));
                }
            }
            None if may_go_again => warn_of_unknown_body(type_name::<Req::Body>(), rules),
            None => {}
        }
    }
}

impl<B: Body + From<Bytes> + Unpin + Send + 'static, Res> HttpCall<Request<B>, Res> {
    /// Keeps the bytes of a body that would otherwise be sent once, if it is of a known length.
    pub fn gather_unknown_body(&mut self, rules: &Rules) {
        let may_go_again = self.may_go_again(rules);
        if let Payload::Once { body, is_unwatched } = &mut self.payload
            && (may_go_again || *is_unwatched)
            && let Some(length) = body.as_ref().and_then(length_of)
            && length <= rules.http.max_replay_bytes
            && let Some(source) = body.take()
        {
            let gathered = Gathered::Reading { source, bytes: Vec::new(), length };
            self.payload = Payload::Rebuilt(Box::new(gathered));
        }
    }
}

fn length_of(body: &impl Body) -> Option<u64> {
    if body.is_end_stream() { Some(0) } else { body.size_hint().exact() }
}

#[cold]
fn warn_of_unknown_body(type_name: &str, rules: &Rules) {
    let message = format_args!(
        "requests are neither retried nor hedged, because a `{type_name}` cannot be rebuilt. If it \
         has `From<Bytes>`, call `.replay_body()` on the layer. Otherwise define `copy_body`, or \
         box the body with `map_request`"
    );
    rules.identity.warn_once(Warning::UnknownBody, message);
}
