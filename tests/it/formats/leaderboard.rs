//! Stored forms of `leaderboard`.
