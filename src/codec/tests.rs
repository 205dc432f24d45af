use std::collections::BTreeMap;
use std::fmt::Debug;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::*;

/// Whether the codec and sessions accept it. What the codec accepts must read back.
fn accepted<V: Serialize + DeserializeOwned + PartialEq + Debug>(value: V) -> [bool; 2] {
    let json = Json.encode(&value);
    if let Ok(json) = &json {
        assert_eq!(Codec::<V>::decode(&Json, json).unwrap(), value);
    }
    [json.is_ok(), to_json(&value).is_ok()]
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Newtype(Option<f32>),
    Tuple(u8, Option<f64>),
    Struct {
        sides: BTreeMap<u8, Vec<Option<f64>>>,
    },
}

#[test]
fn a_float_that_is_not_finite_is_refused_wherever_it_is() {
    for number in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.5] {
        let expected = [number.is_finite(); 2];
        let sides = BTreeMap::from([(1, vec![None, Some(number)])]);
        assert_eq!(accepted(number), expected);
        assert_eq!(accepted(Some(number)), expected);
        assert_eq!(accepted(Shape::Newtype(Some(number as f32))), expected);
        assert_eq!(accepted(Shape::Tuple(1, Some(number))), expected);
        assert_eq!(accepted(Shape::Struct { sides }), expected);
    }
}

#[test]
fn some_around_a_null_is_refused_unless_its_type_reads_it_back() {
    fn present<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Option<u8>>, D::Error> {
        Option::deserialize(from).map(Some)
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Patch {
        #[serde(
            default,
            deserialize_with = "present",
            skip_serializing_if = "Option::is_none"
        )]
        age: Option<Option<u8>>,
    }
    assert_eq!(accepted(vec![Some(None::<u8>)]), [false; 2]);
    assert_eq!(accepted(Some(Value::Null)), [false; 2]);
    assert_eq!(accepted(Some(Shape::Newtype(None))), [true; 2]);
    assert_eq!(accepted((None::<u8>, (), json!([null, "null"]))), [true; 2]);
    assert!(accepted(Patch { age: Some(None) })[0]);
}

#[test]
fn nesting_is_limited_to_what_can_be_read() {
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    assert_eq!(accepted(nested(127)), [true; 2]);
    assert_eq!(accepted(nested(128)), [false; 2]);
    assert_eq!(accepted(vec![nested(2); 200]), [true; 2]);
}

#[test]
fn a_value_that_its_own_type_cannot_read_is_refused() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Cart {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        items: Vec<u8>,
    }
    assert!(accepted(Cart { items: vec![1] })[0]);
    let error = Json.encode(&Cart { items: vec![] }).unwrap_err();
    assert!(error.to_string().contains("missing field `items`"));
}

const SECRET: &str = "hunter2";

/// Everything that can be printed of the error.
fn printed(error: &Error) -> String {
    let first: &dyn std::error::Error = error;
    let chain = std::iter::successors(Some(first), |error| error.source());
    chain.map(|error| format!("{error} {error:?}\n")).collect()
}

/// Quotes the value in every way that it can.
struct Talkative;

impl Serialize for Talkative {
    fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        Err(serde::ser::Error::custom(SECRET))
    }
}

impl<'de> Deserialize<'de> for Talkative {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Err(serde::de::Error::custom(String::deserialize(from)?))
    }
}

impl Codec<u8> for Talkative {
    fn encode(&self, _: &u8) -> Result<Vec<u8>, BoxError> {
        Err(SECRET.into())
    }

    fn decode(&self, bytes: &[u8]) -> Result<u8, BoxError> {
        Ok(serde_json::from_slice(bytes)?)
    }
}

#[test]
fn an_error_says_where_and_what_but_never_the_value() {
    #[derive(Serialize, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Login {
        pin: u8,
        shape: Option<Shape>,
        own: Option<Talkative>,
    }
    for (json, said) in [
        (r#"{"pin":"hunter2"}"#, "invalid type at line 1 column 16"),
        (r#"{"pin":987654}"#, "invalid value"),
        (r#"{"shape":"hunter2"}"#, "unknown variant"),
        (r#"{"hunter2":1}"#, "unknown field"),
        (r#"{"own":"hunter2"}"#, "left out"),
        (r#"{"own":"missing field `a` in `hunter2`"}"#, "left out"),
        (r#"{"own":"hunter2"#, "EOF while parsing"),
        ("{}", "missing field `pin`"),
    ] {
        let error = decode::<Login>(&Json, json.as_bytes()).err().unwrap();
        let text = printed(&error);
        assert!(text.contains(said) && text.contains("Login"), "{text}");
        assert!(!text.contains(SECRET) && !text.contains("987654"), "{text}");
    }
}

#[test]
fn no_encoder_or_other_codec_gets_the_value_into_an_error() {
    #[derive(Serialize, Deserialize)]
    struct OneWay(#[serde(deserialize_with = "refuse")] String);
    fn refuse<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
        u8::deserialize(from).map(|number| number.to_string())
    }
    for error in [
        encode(&Json, &Talkative).unwrap_err(),
        encode(&Json, &OneWay(SECRET.into())).unwrap_err(),
        encode(&Talkative, &1).unwrap_err(),
        decode(&Talkative, br#""hunter2""#).unwrap_err(),
        Error::caused_by(ErrorKind::Codec, "", to_json(&Talkative).unwrap_err()),
    ] {
        assert!(!printed(&error).contains(SECRET), "{}", printed(&error));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_finite_float_reads_back(wide: u64, narrow: u32) {
        let (wide, narrow) = (f64::from_bits(wide), f32::from_bits(narrow));
        prop_assert_eq!(accepted(wide), [wide.is_finite(); 2]);
        prop_assert_eq!(accepted(narrow), [narrow.is_finite(); 2]);
    }
}
