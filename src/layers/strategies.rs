//! Derives everything that lists the strategies from [the table](super::table).

/// Takes a row for each strategy, outermost first:
///
/// ```text
/// /// What it does.
/// key: OptionsType => StrategyType;
/// ```
///
/// and makes of them
///
/// - `PolicyOptions`, with a field for each, and its check;
/// - `Strategies`, which holds what those options are built into, and how to build it;
/// - the nested type of a call's steps, and the order as `check` and the status page print it.
///
/// `, then SomeStep` puts a step that is no strategy of its own just inside that row's.
macro_rules! strategies {
    ($($(#[$meta:meta])* $key:ident: $options:ty => $strategy:ty $(, then $next:ident)?;)*) => {
        /// The options of a whole policy. A strategy is on when it is `Some`.
        ///
        /// Read files through [`Config`](crate::Config): `Deserialize` alone checks and inherits
        /// nothing.
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(default, deny_unknown_fields)]
        #[non_exhaustive]
        pub struct PolicyOptions {
            $($(#[$meta])* pub $key: Option<$options>,)*
            /// How much its calls matter. Default: as much as the call that they are made in, or
            /// else `normal`.
            pub priority: Option<$crate::options::Priority>,
            /// How HTTP requests and responses are treated.
            pub http: HttpOptions,
            /// Which further errors of a database are faults.
            pub sql: SqlOptions,
        }

        /// A policy's strategies, with their state.
        #[derive(Default)]
        pub struct Strategies {
            $($key: Option<$strategy>,)*
        }

        /// What each strategy remembers of one call.
        #[derive(Default)]
        pub struct CallStates {
            $($key: <$strategy as $crate::engine::Strategy>::CallState,)*
        }

        $crate::layers::inspect::inspections!($($key: $strategy;)*);

        const _: () = {
            use std::task::{Context, Poll};

            use $crate::engine::{
                AnyRequest, AttemptStep, Call, CallResult, Facts, Has, InheritedStep, Needs, Stack,
                Strategy,
            };
            use $crate::layers::fallback::FallbackStep;
            use $crate::layers::strategies::{in_order, nest};
            use $crate::options::{Check, InvalidOption, table};
            use $crate::engine::rules::Rules;

            impl Check for PolicyOptions {
                fn check(&self) -> Result<(), InvalidOption> {
                    $(table(stringify!($key), self.$key.as_ref())?;)*
                    $(self.http.check_per(
                        concat!(stringify!($key), ".per"),
                        self.$key.as_ref().and_then(<$strategy>::per),
                    )?;)*
                    table("http", Some(&self.http))?;
                    table("sql", Some(&self.sql))
                }
            }

            impl PolicyOptions {
                /// The key of the first strategy that asks for a store.
                pub(crate) fn first_shared(&self) -> Option<&'static str> {
                    $(if self.$key.as_ref().is_some_and(<$strategy>::is_shared) {
                        return Some(stringify!($key));
                    })*
                    None
                }

                /// The keys of the strategies that are on, outermost first.
                pub(crate) fn order(&self) -> Vec<&'static str> {
                    in_order(&[$((
                        stringify!($key),
                        self.$key.as_ref().map(<$strategy>::moves_inside),
                    ),)*])
                }
            }

            impl Strategies {
                /// Builds checked options around the state that `previous` has gathered.
                pub fn build(options: &PolicyOptions, previous: &Self, rules: &Rules) -> Self {
                    Self {$(
                        $key: match (&options.$key, previous.$key.as_ref()) {
                            (Some(options), old) => Some(<$strategy>::build(options, old, rules)),
                            (None, old) => old.and_then(|old| <$strategy>::remains(old, rules)),
                        },
                    )*}
                }

                pub fn needs(&self) -> Needs {
                    let each = [$(self.$key.as_ref().map(<$strategy>::needs),)*];
                    each.into_iter().flatten().fold(Needs::default(), Needs::and)
                }
            }

            // A fallback is code and has no options, so it has no row.
            impl Stack for Strategies {
                type Steps = FallbackStep<InheritedStep<nest!($($strategy $(, $next)?;)*)>>;
                type CallStates = CallStates;

                #[inline(never)]
                fn poll(
                    call: &mut Call<Self>,
                    request: &mut dyn AnyRequest,
                    facts: &Facts,
                    cx: &mut Context<'_>,
                ) -> Poll<CallResult> {
                    call.poll(request, facts, cx)
                }

                #[inline(never)]
                fn abandon(call: &mut Call<Self>, request: &mut dyn AnyRequest) {
                    call.abandon(request);
                }
            }

            $(impl Has<$strategy> for Strategies {
                fn get(&self) -> Option<&$strategy> {
                    self.$key.as_ref()
                }

                fn call_state(all: &mut CallStates) -> &mut <$strategy as Strategy>::CallState {
                    &mut all.$key
                }
            })*
        };
    };
}
pub(super) use strategies;

/// The type of the first strategy's step, around those of the rest, around the attempt.
macro_rules! nest {
    () => { AttemptStep };
    ($strategy:ty; $($rest:tt)*) => {
        <$strategy as Strategy>::Step<Strategies, nest!($($rest)*)>
    };
    ($strategy:ty, $next:ident; $($rest:tt)*) => {
        <$strategy as Strategy>::Step<Strategies, $next<nest!($($rest)*)>>
    };
}
pub(super) use nest;

/// Takes each row's key and, if its strategy is on, the key of another that it has moved inside.
pub(super) fn in_order(rows: &[(&'static str, Option<Option<&str>>)]) -> Vec<&'static str> {
    let mut order = Vec::new();
    for (key, place) in rows {
        if *place == Some(None) {
            order.push(*key);
        }
        let moved_here = rows.iter().rev().filter(|(_, place)| *place == Some(Some(key)));
        order.extend(moved_here.map(|(key, _)| key));
    }
    order
}
