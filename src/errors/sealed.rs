//! The user's values and errors with their types taken off.
//!
//! The strategies carry these, and so are compiled once and not again for each closure or service.

use std::any::Any;

use send_wrapper::SendWrapper;

pub enum Sealed {
    Send(Box<dyn Any + Send>),
    /// It belongs to a blocking or a local call, which never leaves its thread.
    Local(SendWrapper<Box<dyn Any>>),
}

impl Sealed {
    pub fn new<T: Send + 'static>(value: T) -> Self {
        Self::Send(Box::new(value))
    }

    pub fn get<T: 'static>(&self) -> &T {
        let any: &dyn Any = match self {
            Self::Send(any) => &**any,
            Self::Local(any) => &***any,
        };
        any.downcast_ref().unwrap_or_else(|| mismatch())
    }

    pub fn get_mut<T: 'static>(&mut self) -> &mut T {
        let any: &mut dyn Any = match self {
            Self::Send(any) => &mut **any,
            Self::Local(any) => &mut ***any,
        };
        any.downcast_mut().unwrap_or_else(|| mismatch())
    }

    pub fn open<T: 'static>(self) -> T {
        *self.into_any().downcast().unwrap_or_else(|_| mismatch())
    }

    pub fn into_any(self) -> Box<dyn Any> {
        match self {
            Self::Send(any) => any,
            Self::Local(any) => any.take(),
        }
    }
}

#[cold]
fn mismatch() -> ! {
    unreachable!("a call opens only what it has sealed")
}

/// How the values and errors of one kind of call are sealed.
pub trait Seal<T> {
    fn seal(value: T) -> Sealed;
}

/// For an async call, which may be polled on any thread.
pub enum AnyThread {}

impl<T: Send + 'static> Seal<T> for AnyThread {
    fn seal(value: T) -> Sealed {
        Sealed::new(value)
    }
}

/// For a call whose types need not be `Send`. An invoker that holds one cannot leave its thread.
pub struct ThisThread(std::marker::PhantomData<*const ()>);

impl<T: 'static> Seal<T> for ThisThread {
    fn seal(value: T) -> Sealed {
        Sealed::Local(SendWrapper::new(Box::new(value)))
    }
}
