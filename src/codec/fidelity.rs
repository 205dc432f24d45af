//! Tells whether this version of a type holds all of a value that another version stored.
//!
//! The value is decoded and encoded again, and the two are compared. Equal values need not be equal
//! bytes, since maps and sets have no order, so only their parts are counted.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use serde_json::Value;

use super::Codec;

/// What decoding made of a stored value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fidelity {
    Whole,
    /// All is there, and defaults for fields that the writer's type lacked.
    Padded,
    /// A field was dropped or a value replaced, as by `#[serde(other)]`.
    Lossy,
}

/// `value` is what `stored` decodes to.
pub(crate) fn fidelity<V: 'static>(codec: &dyn Codec<V>, stored: &[u8], value: &V) -> Fidelity {
    let Ok(kept) = codec.encode(value) else {
        return Fidelity::Lossy;
    };
    let found = compare(stored, &kept, true);
    if found == Fidelity::Whole {
        return found;
    }
    // Where values change with each encoding, as encrypted ones do, only the form can be compared.
    let again = codec.decode(&kept).and_then(|value| codec.encode(&value));
    match again.is_ok_and(|again| compare(&kept, &again, true) == Fidelity::Whole) {
        true => found,
        false => compare(stored, &kept, false),
    }
}

fn compare(stored: &[u8], kept: &[u8], with_values: bool) -> Fidelity {
    if stored == kept {
        return Fidelity::Whole;
    }
    let mut balance = Balance {
        parts: HashMap::new(),
        with_values,
    };
    match (serde_json::from_slice(stored), serde_json::from_slice(kept)) {
        (Ok(stored), Ok(kept)) => {
            balance.count_json(0, &stored, -1);
            balance.count_json(0, &kept, 1);
        }
        _ if kept.len() < stored.len() => return Fidelity::Lossy,
        _ if kept.len() > stored.len() => return Fidelity::Padded,
        _ => {
            stored.iter().for_each(|byte| balance.count_value(byte, -1));
            kept.iter().for_each(|byte| balance.count_value(byte, 1));
        }
    }
    match balance.parts.into_values().filter(|&it| it != 0).min() {
        None => Fidelity::Whole,
        Some(1..) => Fidelity::Padded,
        Some(_) => Fidelity::Lossy,
    }
}

/// How many more times the kept value has each part than the stored one, by the part's hash.
struct Balance {
    parts: HashMap<u64, isize>,
    with_values: bool,
}

impl Balance {
    fn count(&mut self, part: impl Hash, times: isize) -> u64 {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(part);
        *self.parts.entry(hash).or_default() += times;
        hash
    }

    fn count_value(&mut self, part: impl Hash, times: isize) {
        if self.with_values {
            self.count(part, times);
        }
    }

    /// The parts are each field and each scalar, with the fields that lead to it.
    fn count_json(&mut self, path: u64, value: &Value, times: isize) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(name, value)| {
                let path = self.count((path, "field", name), times);
                self.count_json(path, value, times);
            }),
            Value::Array(items) => (items.iter()).for_each(|it| self.count_json(path, it, times)),
            // Rust prints 2.0 as 2.
            _ => match value.as_f64().filter(|_| value.is_f64()) {
                Some(float) => self.count_value((path, float.to_string()), times),
                None => self.count_value((path, value.to_string()), times),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Fidelity::{Lossy, Padded, Whole};
    use super::*;
    use crate::error::BoxError;

    #[test]
    fn parts_are_compared_in_any_order() {
        for (stored, kept, expected) in [
            (r#"{"a":1,"b":2}"#, r#"{"a":1}"#, Lossy),
            (r#"{"a":1,"b":null}"#, r#"{"a":1,"longer":0}"#, Lossy),
            (r#"[{"b":1},{"b":1,"c":2}]"#, r#"[{"b":1},{"b":1}]"#, Lossy),
            (r#"{"a":{"b":1}}"#, r#"{"a":{},"b":1}"#, Lossy),
            (r#"{"is":"Banned"}"#, r#"{"is":"Unknown"}"#, Lossy),
            (r#"["A","Other","B"]"#, r#"["A","Other","Other"]"#, Lossy),
            (r#"{"is":{"Until":1}}"#, r#"{"is":"Other"}"#, Lossy),
            ("0.123456789012", "0.12345679", Lossy),
            ("9007199254740993", "9007199254740992.0", Lossy),
            (r#"{"a":1}"#, r#"{"a":1,"b":null}"#, Padded),
            (r#"{ "b": 2.0, "a": 1 }"#, r#"{"a":1,"b":2}"#, Whole),
            (r#"[{"a":1},{"b":1}]"#, r#"[{"b":1},{"a":1}]"#, Whole),
            ("\x08\x01\x10\x02", "\x08\x01", Lossy),
            ("\x08\x03", "\x08\x02", Lossy),
            ("\x08\x01", "\x08\x01\x10\x02", Padded),
            ("\x08\x01\x10\x02", "\x10\x02\x08\x01", Whole),
        ] {
            let found = compare(stored.as_bytes(), kept.as_bytes(), true);
            assert_eq!(found, expected, "{stored} as {kept}");
        }
    }

    #[test]
    fn an_encoding_that_never_repeats_is_compared_by_its_form() {
        struct Salted;
        impl Codec<()> for Salted {
            fn encode(&self, (): &()) -> Result<Vec<u8>, BoxError> {
                Ok(format!(r#"{{"salt":{}}}"#, fastrand::u64(..)).into())
            }

            fn decode(&self, _: &[u8]) -> Result<(), BoxError> {
                Ok(())
            }
        }
        assert_eq!(fidelity(&Salted, br#"{"salt":1}"#, &()), Whole);
        assert_eq!(fidelity(&Salted, br#"{"salt":1,"b":2}"#, &()), Lossy);
    }
}
