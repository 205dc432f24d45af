//! Stored forms of `lock`.
