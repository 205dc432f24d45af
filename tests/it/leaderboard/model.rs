//! The leaderboard against a sorted vector.

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use redis_layers::leaderboard::{Leaderboard, Ties};

use super::shown;
use crate::support::Backend;

#[derive(Clone, Copy, Debug)]
enum Step {
    Set,
    Add,
    KeepBest,
    Remove,
}

#[derive(Clone)]
struct Model {
    rows: Vec<(String, i64)>,
    low_wins: bool,
    ties: Ties,
}

impl Model {
    fn position(&self, member: &str) -> Option<usize> {
        self.rows.iter().position(|(name, _)| name == member)
    }

    fn rank(&self, position: usize) -> usize {
        let first_equal = self
            .rows
            .iter()
            .position(|row| row.1 == self.rows[position].1);
        1 + first_equal
            .filter(|_| self.ties == Ties::Shared)
            .unwrap_or(position)
    }

    /// Says whether anything changed.
    fn apply(&mut self, step: Step, member: &str, number: i64) -> bool {
        let old = self.position(member).map(|position| self.rows[position].1);
        let new = match (step, old) {
            (Step::Remove, _) => None,
            (Step::Add, Some(old)) => Some(old + number),
            (Step::KeepBest, Some(old)) if self.low_wins => Some(old.min(number)),
            (Step::KeepBest, Some(old)) => Some(old.max(number)),
            _ => Some(number),
        };
        if new != old {
            self.rows.retain(|(name, _)| name != member);
            self.rows
                .extend(new.map(|score| (member.to_owned(), score)));
            // Stable, so the newcomer stays behind its equals.
            self.rows
                .sort_by_key(|row| if self.low_wins { row.1 } else { -row.1 });
        }
        new != old
    }

    fn shown(&self, positions: impl Iterator<Item = usize>) -> String {
        let lines = positions.filter_map(|position| {
            let (member, score) = self.rows.get(position)?;
            Some(format!("{} {member} {score}", self.rank(position)))
        });
        lines.collect::<Vec<_>>().join(", ")
    }
}

async fn compare(board: &Leaderboard, model: &Model, member: &str, size: usize) {
    let position = model.position(member);
    let friends = ["h", member, "a", "d"];
    let (both, page, ranks, around, among, count) = tokio::join!(
        board.top_and(size, member),
        board.page(2, size),
        board.ranks(2..=size as u64),
        board.around(member, size),
        board.among(friends),
        board.count(),
    );
    let (top, me) = both.unwrap();
    assert_eq!(shown(Ok(top)), model.shown(0..size));
    if let (Some(me), Some(position)) = (&me, position) {
        let not_above = model.rows.len() + 1 - model.rank(position);
        assert_eq!(
            me.percentile(),
            100.0 * not_above as f64 / model.rows.len() as f64
        );
    }
    assert_eq!(
        shown(Ok(Vec::from_iter(me))),
        model.shown(position.into_iter())
    );
    assert_eq!(shown(page), model.shown(size..2 * size));
    assert_eq!(shown(ranks), model.shown(1..size));
    let near = position.map_or(0..0, |at| at.saturating_sub(size)..at + size + 1);
    assert_eq!(shown(around), model.shown(near));
    let mut circle = model.clone();
    circle
        .rows
        .retain(|(name, _)| friends.contains(&name.as_str()));
    assert_eq!(shown(among), circle.shown(0..friends.len()));
    assert_eq!(count.unwrap(), model.rows.len() as u64);
}

#[test]
fn every_query_agrees_with_a_sorted_vector() {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let redis = runtime.block_on(Backend::shared().connect());
    let step = prop::sample::select(&[Step::Set, Step::Add, Step::KeepBest, Step::Remove]);
    let steps = prop::collection::vec((step, "[a-h]", -2..=2_i64, "[a-h]", 0..6_usize), 0..50);
    let ties = prop::sample::select(&[Ties::FirstWins, Ties::Shared]);
    let mut runner = TestRunner::new(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let outcome = runner.run(&(any::<bool>(), ties, steps), |(low_wins, ties, steps)| {
        let mut model = Model {
            rows: Vec::new(),
            low_wins,
            ties,
        };
        let board = Leaderboard::new(&redis, "model").ties(ties);
        let board = if low_wins { board.low_wins() } else { board };
        runtime.block_on(async {
            board.clear().await.unwrap();
            for (step, member, number, asked, size) in steps {
                let is_changed = model.apply(step, &member, number);
                let outcome = match step {
                    Step::Set => Some(board.set(&member, number).await),
                    Step::Add => Some(board.add(&member, number).await),
                    Step::KeepBest => Some(board.keep_best(&member, number).await),
                    Step::Remove => None,
                };
                if let Some(outcome) = outcome.transpose().unwrap() {
                    let line = format!("{} {member} {}", outcome.rank(), outcome.score());
                    assert_eq!(line, model.shown(model.position(&member).into_iter()));
                    assert_eq!(outcome.is_changed(), is_changed);
                } else {
                    assert_eq!(board.remove(&member).await.unwrap(), is_changed);
                }
                compare(&board, &model, &asked, size).await;
            }
        });
        Ok(())
    });
    outcome.unwrap();
}
