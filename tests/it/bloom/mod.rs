//! Tests of `bloom`.
