//! The two forms of `Debug` that cannot be derived.

/// Shows only the type's name. The generics of the impl go first, in brackets.
macro_rules! opaque_debug {
    ($([$($generics:tt)*])? $name:ident $($arguments:tt)*) => {
        impl<$($($generics)*)?> std::fmt::Debug for $name $($arguments)* {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use opaque_debug;

/// Shows the type's name, and its `Display` in parentheses.
macro_rules! debug_as_display {
    ($name:ident $($arguments:tt)*) => {
        impl std::fmt::Debug for $name $($arguments)* {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }
    };
}
pub(crate) use debug_as_display;
