//! The `leaderboard` pattern.
