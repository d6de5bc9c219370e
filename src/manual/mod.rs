//! The manual. Begin with [`getting_started`].
//!
//! The repository's `docs` folder also has pages on performance, on the example gateway and on
//! the architecture. The schema and the
//! dashboard are in `assets`.

/// Of two definitions of a link the first counts, so ours take the place of the page's own.
macro_rules! pages {
    ($($(#[$meta:meta])* $name:ident $file:literal)*) => {$(
        $(#[$meta])*
        #[doc = include_str!("links.md")]
        #[doc = include_str!(concat!("../../docs/", $file))]
        pub mod $name {}
    )*};
}

pages! {
    getting_started "getting-started.md"
    #[cfg(any(not(doctest), feature = "rehearse"))]
    #[cfg_attr(docsrs, doc(auto_cfg = false))]
    choosing "choosing.md"
    recipes "recipes.md"
    strategies "strategies.md"
    nesting "nesting.md"
    configuration "configuration.md"
    http "http.md"
    sdks "sdks.md"
    endpoints "endpoints.md"
    quotas "quotas.md"
    #[cfg(any(not(doctest), feature = "cache"))]
    #[cfg_attr(docsrs, doc(auto_cfg = false))]
    cache "cache.md"
    #[cfg(any(not(doctest), all(feature = "postgres", feature = "tokio-postgres", feature = "macros")))]
    #[cfg_attr(docsrs, doc(auto_cfg = false))]
    sql "sql.md"
    operating "operating.md"
    #[cfg(any(not(doctest), feature = "opentelemetry"))]
    #[cfg_attr(docsrs, doc(auto_cfg = false))]
    telemetry "telemetry.md"
    status "status.md"
    fleet "fleet.md"
    polly "polly.md"
}

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
