//! libFuzzer's entry. `FUZZ_TARGET` names the target.

#![no_main]

use std::sync::LazyLock;

static TARGET: LazyLock<usher_fuzz::Target> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let found = usher_fuzz::TARGETS.into_iter().find(|(name, _)| *name == wanted);
    found.map_or_else(|| std::process::exit(2), |(_, target)| target)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
