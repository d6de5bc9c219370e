//! Any text can be judged as an SQLSTATE.

#![no_main]

libfuzzer_sys::fuzz_target!(|code: &str| {
    _ = std::hint::black_box(tower_policy::Verdict::from_sqlstate(code));
});
