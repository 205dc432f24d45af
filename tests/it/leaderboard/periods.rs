//! Boards that roll over.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use redis_layers::ErrorKind;
use redis_layers::leaderboard::{Leaderboard, Period};

use super::{board, kind, shown};
use crate::support::{Admin, Backend};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);

/// Monday 1 February 2100, 00:00 in Tokyo.
fn tokyo_midnight() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(4_105_090_800)
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap()
}

/// A daily board in a zone where it is about noon, so that no test meets a rollover.
fn daily_at_noon(board: Leaderboard) -> Leaderboard {
    let hour = since_epoch(SystemTime::now()).as_secs() / 3600 % 24;
    let zone = format!("Etc/GMT{:+}", hour as i64 - 12);
    board.period(Period::Daily).time_zone(&zone).unwrap()
}

#[tokio::test]
async fn one_submission_feeds_boards_that_roll_over_in_their_zone() {
    let backend = Backend::shared();
    let all_time = board(&backend).await;
    let tokyo = all_time.clone().time_zone(" asia/TOKYO ").unwrap();
    let periodic =
        [Period::Daily, Period::Weekly, Period::Monthly].map(|period| tokyo.clone().period(period));
    let game = periodic.iter().fold(all_time, Leaderboard::also_feeds);
    let midnight = tokyo_midnight();
    for (time, points) in [
        (midnight - 8 * DAY, 1),
        (midnight - 2 * DAY, 10),
        (midnight - Duration::from_millis(1), 100),
        (midnight, 1000),
    ] {
        game.at(time).add("ada", points).await.unwrap();
    }

    assert_eq!(shown(game.top(1).await), "1 ada 1111");
    for (board, before) in periodic.iter().zip(["1 ada 100", "1 ada 110", "1 ada 111"]) {
        let current = board.at(midnight + 23 * HOUR);
        assert_eq!(shown(current.top(1).await), "1 ada 1000");
        assert_eq!(shown(current.previous(1).top(1).await), before);
        assert_eq!(shown(board.top(1).await), "");
    }
    assert!(game.at(midnight).remove("ada").await.unwrap());
    assert_eq!(periodic[1].at(midnight).count().await.unwrap(), 0);
    assert_eq!(periodic[1].at(midnight - DAY).count().await.unwrap(), 1);
}

#[tokio::test]
async fn yesterday_is_readable_until_it_expires() {
    let backend = Backend::shared();
    let daily = daily_at_noon(board(&backend).await).ttl(DAY);
    daily.add("today", 1).await.unwrap();
    daily
        .at(SystemTime::now() - DAY)
        .add("yesterday", 2)
        .await
        .unwrap();
    assert_eq!(shown(daily.top(9).await), "1 today 1");
    assert_eq!(shown(daily.previous(1).top(9).await), "1 yesterday 2");
    assert_eq!(
        kind(daily.previous(2).add("late", 1).await),
        ErrorKind::InvalidInput
    );

    let hours_left = backend
        .keys()
        .into_iter()
        .map(|key| backend.query::<i64>(("TTL", key)) / 3600);
    let hours_left = Vec::from_iter(hours_left);
    assert!(
        matches!(hours_left[..], [10..=12, 10..=12, 34..=36, 34..=36]),
        "{hours_left:?}"
    );
}

#[tokio::test]
async fn a_score_that_one_board_refuses_reaches_none() {
    let all_time = board(&Backend::shared()).await;
    let daily = daily_at_noon(all_time.clone());
    all_time.set("ada", (1_i64 << 53) - 1).await.unwrap();
    let both = daily.clone().also_feeds(&all_time);

    assert_eq!(kind(both.add("ada", 1).await), ErrorKind::InvalidInput);
    assert_eq!(daily.count().await.unwrap(), 0);
    assert!(both.keep_best("ada", 5).await.unwrap().is_changed());
    both.clear().await.unwrap();
    assert_eq!(
        (
            daily.count().await.unwrap(),
            all_time.count().await.unwrap()
        ),
        (0, 1)
    );
}

#[tokio::test]
async fn wrong_periods_are_refused() {
    let redis = Backend::shared().connect().await;
    let board = Leaderboard::new(&redis, "game");
    let daily = board.clone().period(Period::Daily);
    let error = board.clone().time_zone("Europe/Atlantis").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.to_string().contains("Atlantis"), "{error}");

    for (wrong, expected) in [
        (board.previous(1), ErrorKind::Config),
        (board.clone().ttl(DAY), ErrorKind::Config),
        (daily.clone().also_feeds(&daily), ErrorKind::Config),
        (
            daily.clone().also_feeds(&Leaderboard::new(&redis, "other")),
            ErrorKind::Config,
        ),
        (daily.previous(u32::MAX), ErrorKind::InvalidInput),
        (
            daily.at(UNIX_EPOCH + Duration::from_secs(1 << 50)),
            ErrorKind::InvalidInput,
        ),
    ] {
        assert_eq!(kind(wrong.add("ada", 1).await), expected);
        assert_eq!(kind(wrong.count().await), expected);
    }
    let other_handle = Backend::shared().connect().await;
    let in_tokyo = board.clone().time_zone("Asia/Tokyo").unwrap();
    let feeding = |other: &Leaderboard| board.clone().also_feeds(other);
    for (idle, named) in [
        (board.at(tokyo_midnight()), "no `at`"),
        (board.clone().max_data_size(1), "with_data"),
        (in_tokyo.also_feeds(&daily), "time_zone"),
        (feeding(&daily.previous(1)), "previous"),
        (feeding(&Leaderboard::new(&other_handle, "game")), "handle"),
    ] {
        assert_eq!(kind(idle.add("ada", 1).await), ErrorKind::Config);
        let error = idle.validate().unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
    }
    daily.ttl(Duration::MAX).add("ada", 1).await.unwrap();
}

#[tokio::test]
async fn the_last_member_leaves_all_fed_boards_while_their_slot_moves() {
    let cluster = crate::support::TestCluster::start();
    let backend = cluster.backend().patient();
    let all_time = Leaderboard::new(&backend.connect().await, "game");
    let all_time = all_time.at(std::time::SystemTime::now());
    let both = all_time.clone().also_feeds(&all_time.period(Period::Daily));
    both.set("ada", 1).await.unwrap();

    cluster.begin_migration(cluster.slot_of(&backend.keys()[0]));
    assert!(both.remove("ada").await.unwrap());
    assert_eq!(backend.keys(), [""; 0]);
}
