//! Runs the check named by `$FUZZ_TARGET` under libFuzzer. See `hack/fuzz`.

#![no_main]
#![allow(clippy::expect_used, reason = "hack/fuzz names the target")]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use machinist_fuzz::{Check, TARGETS};
use serde_json::Value;

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("a known FUZZ_TARGET").1
});

// libFuzzer's panic hook would also abort on the panics that the YAML reader catches.
fuzz_target!(init: drop(std::panic::take_hook()), |input: &[u8]| {
    _ = CHECK(input);
});

// Most changes to JSON's bytes only break its syntax, so half are made inside one string.
fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let changed = seed.is_multiple_of(2).then(|| change_a_string(&data[..size], seed as usize / 2));
    match changed.flatten().filter(|json| json.len() <= max_size) {
        Some(json) => {
            data[..json.len()].copy_from_slice(&json);
            json.len()
        }
        None => fuzzer_mutate(data, size, max_size),
    }
});

fn change_a_string(json: &[u8], choice: usize) -> Option<Vec<u8>> {
    let mut value: Value = serde_json::from_slice(json).ok()?;
    let mut strings = strings(&mut value);
    let position = choice.checked_rem(strings.len())?;
    let text = strings.swap_remove(position);
    let (mut bytes, room) = (text.clone().into_bytes(), text.len() + 32);
    bytes.resize(room, 0);
    let length = fuzzer_mutate(&mut bytes, text.len(), room);
    *text = String::from_utf8_lossy(&bytes[..length]).into_owned();
    serde_json::to_vec(&value).ok()
}

fn strings(value: &mut Value) -> Vec<&mut String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter_mut().flat_map(strings).collect(),
        Value::Object(members) => members.values_mut().flat_map(strings).collect(),
        _ => Vec::new(),
    }
}
