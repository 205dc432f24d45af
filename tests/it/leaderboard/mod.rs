//! Tests of `leaderboard`.
