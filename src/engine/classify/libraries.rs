//! The errors of HTTP and gRPC clients that would be known with another feature or version.

use crate::engine::rules::Rules;
use crate::telemetry::Warning;

/// How the name of an error's type begins, and what it takes to know it.
const LIBRARIES: [(&str, &str); 4] = [
    ("reqwest::error::", "`reqwest` for reqwest 0.13, or `reqwest-012` for 0.12"),
    ("hyper_util::client::", "`hyper`, for hyper-util 0.1"),
    ("tonic::status::", "`grpc`, for tonic 0.14"),
    ("tonic::transport::", "`grpc`, for tonic 0.14"),
];

/// Warns if an error that no rule knows is from one of these libraries.
pub fn warn_of_unknown_library(type_name: &str, rules: &Rules) {
    let Some((_, feature)) = LIBRARIES.iter().find(|(start, _)| type_name.starts_with(start))
    else {
        return;
    };
    let message = format_args!(
        "no rule knows this `{type_name}`, so each one is a fault, even a 404. Turn on the feature \
         {feature}. For another version, define `classify` with `Verdict::from_status`"
    );
    rules.identity.warn_once(Warning::UnknownLibrary, message);
}
