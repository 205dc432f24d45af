//! What needs an instance's clock to be wrong.

use std::time::{Duration, SystemTime};

use super::*;
use crate::leaderboard::{Leaderboard, Period};
use crate::testing::TestServer;

#[tokio::test]
async fn an_instance_with_a_wrong_clock_uses_the_period_of_redis() {
    let server = TestServer::start().unwrap();
    let patient = Redis::builder().timeout(Duration::from_secs(10));
    let redis = patient.connect(server.url()).await.unwrap();
    let board = |days_off: i64| {
        let board = Leaderboard::new(&redis, "clock").period(Period::Monthly);
        board
            .store
            .clock_offset
            .store(days_off * 86_400_000, Relaxed);
        board
    };
    let ahead = board(70);
    ahead.add("ada", 1).await.unwrap();
    board(-70).add("ada", 1).await.unwrap();

    assert!(ahead.store.clock_offset.load(Relaxed).abs() < 60_000);
    for days_off in [0, 70, -70] {
        let entry = board(days_off).entry("ada").await.unwrap().unwrap();
        assert_eq!(entry.score().to_i64(), Some(2));
    }
}

#[tokio::test]
async fn the_clock_of_redis_says_whether_a_season_is_running() {
    let server = TestServer::start().unwrap();
    let patient = Redis::builder().timeout(Duration::from_secs(10));
    let redis = patient.connect(server.url()).await.unwrap();
    let (now, day) = (SystemTime::now(), Duration::from_secs(86_400));
    let board = |days_off: i64| {
        let board = Leaderboard::new(&redis, "clock");
        (board.store.clock_offset).store(days_off * 86_400_000, Relaxed);
        board
    };
    let running = |board: Leaderboard| board.season("running", now - day..now + day);
    let coming = |board: Leaderboard| board.season("coming", now + day..now + 9 * day);
    for days_off in [-5, 5] {
        running(board(days_off)).add("ada", 1).await.unwrap();
        let feeding = board(days_off).also_feeds(&running(board(0)));
        feeding.add("ada", 1).await.unwrap();
        let too_early = coming(board(days_off)).add("ada", 1).await;
        assert_eq!(too_early.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    let entry = running(board(0)).entry("ada").await.unwrap().unwrap();
    assert_eq!(entry.score().to_i64(), Some(4));
}
