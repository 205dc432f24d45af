//! What a lock's token says of its owner: `store.serial[/shared][=label][@time]...`.
//!
//! The time is when the lock was asked for or granted, and the last one counts. Without one, the
//! fence tells it.

use std::time::{Duration, SystemTime};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

const SHARED: &str = "/shared";
const IN_LABEL: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'/').add(b'@');

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Exclusive,
    Shared,
}

/// What follows the serial in a new token.
pub(crate) fn suffix(mode: Mode, label: &str) -> String {
    let mut suffix = String::new();
    if mode == Mode::Shared {
        suffix.push_str(SHARED);
    }
    if !label.is_empty() {
        suffix.push('=');
        suffix.extend(utf8_percent_encode(label, IN_LABEL));
    }
    // A reader's fence can be that of another, which came long before.
    if mode == Mode::Shared {
        suffix.push_str(&timestamp());
    }
    suffix
}

/// By this machine's clock, which is enough for something that is only shown.
pub(crate) fn timestamp() -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    format!("@{}", now.as_millis())
}

pub(crate) fn mode_of(token: &str) -> Mode {
    if token.contains(SHARED) {
        Mode::Shared
    } else {
        Mode::Exclusive
    }
}

pub(crate) fn label_of(token: &str) -> Option<String> {
    let label = token.split_once('=')?.1.split('@').next()?;
    Some(percent_decode_str(label).decode_utf8_lossy().into_owned())
}

pub(crate) fn time_of(token: &str) -> Option<SystemTime> {
    let millis = token.rsplit_once('@')?.1.parse().ok()?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_label_is_read_back_and_changes_nothing_else(
            label in "(/shared|@1|=|%20| |\\n|\\PC){0,6}",
            is_shared: bool,
        ) {
            let mode = if is_shared { Mode::Shared } else { Mode::Exclusive };
            let token = format!("id.7{}", suffix(mode, &label));
            prop_assert!(token.bytes().all(|byte| byte.is_ascii_graphic()));
            prop_assert!(mode_of(&token) == mode);
            prop_assert_eq!(time_of(&token).is_some(), is_shared);
            prop_assert_eq!(label_of(&(token + "@5")).unwrap_or_default(), label);
        }
    }
}
