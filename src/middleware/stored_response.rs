//! A response as it is stored in Redis.
