//! Finds what serde_json writes as `null` without a word, although it is something else.

use serde::ser::{self, Error as _, Serialize, Serializer};
use serde_json::Error;

use super::fault::Fault;

const NOT_FINITE: &str = "JSON has no number for a float that is not finite";

/// How many times `value` has a `Some` around a null. A float that is not finite is an error.
pub(super) fn count_hidden<T: Serialize>(value: &T, json: &[u8]) -> Result<usize, Fault> {
    let mut search = Search { hidden: 0 };
    if str::from_utf8(json).is_ok_and(|json| json.contains("null")) {
        // It has been serialized once already, so nothing else fails.
        (value.serialize(&mut search)).map_err(|_| Fault(NOT_FINITE.into()))?;
    }
    Ok(search.hidden)
}

struct Search {
    hidden: usize,
}

/// Whether a value is written as `null`.
type IsNull = Result<bool, Error>;

macro_rules! scalars {
    ($is_null:literal: $($method:ident($($argument:ty),*))*) => {$(
        fn $method(self, $(_: $argument),*) -> IsNull {
            Ok($is_null)
        }
    )*};
}

macro_rules! containers {
    ($($method:ident($($argument:ty),*) -> $kind:ident)*) => {$(
        type $kind = Self;

        fn $method(self, $(_: $argument),*) -> Result<Self, Error> {
            Ok(self)
        }
    )*};
}

impl Serializer for &mut Search {
    type Ok = bool;
    type Error = Error;

    scalars! { true: serialize_none() serialize_unit() serialize_unit_struct(&'static str) }

    scalars! { false:
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128)
        serialize_unit_variant(&'static str, u32, &'static str)
    }

    containers! {
        serialize_seq(Option<usize>) -> SerializeSeq
        serialize_tuple(usize) -> SerializeTuple
        serialize_tuple_struct(&'static str, usize) -> SerializeTupleStruct
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> SerializeTupleVariant
        serialize_map(Option<usize>) -> SerializeMap
        serialize_struct(&'static str, usize) -> SerializeStruct
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> SerializeStructVariant
    }

    fn serialize_f32(self, value: f32) -> IsNull {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> IsNull {
        if value.is_finite() {
            return Ok(false);
        }
        Err(Error::custom(NOT_FINITE))
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> IsNull {
        let is_null = value.serialize(&mut *self)?;
        self.hidden += usize::from(is_null);
        Ok(is_null)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> IsNull {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        value: &T,
    ) -> IsNull {
        value.serialize(self).map(|_| false)
    }
}

macro_rules! members {
    ($($kind:ident { $($method:ident($($name:ty)?))* })*) => {$(
        impl ser::$kind for &mut Search {
            type Ok = bool;
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(
                &mut self,
                $(_: $name,)?
                value: &T,
            ) -> Result<(), Error> {
                value.serialize(&mut **self).map(drop)
            })*

            fn end(self) -> IsNull {
                Ok(false)
            }
        }
    )*};
}

members! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(&'static str) }
    SerializeStructVariant { serialize_field(&'static str) }
}
