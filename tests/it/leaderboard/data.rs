//! Data attached to members.

use redis_layers::ErrorKind;
use redis_layers::leaderboard::{Leaderboard, Submission};

use super::{board, kind};
use crate::support::Backend;

async fn data_of(board: &Leaderboard<String>, member: &str) -> Option<String> {
    board.entry(member).await.unwrap().unwrap().into_data()
}

#[tokio::test]
async fn data_follows_the_best_score_and_leaves_with_its_member() {
    let laps = board(&Backend::shared())
        .await
        .low_wins()
        .with_data::<String>();
    for (time, replay, kept) in [
        (60, "a", "a"),
        (70, "b", "a"),
        (60, "c", "a"),
        (50, "d", "d"),
    ] {
        let lap = Submission::keep_best("ada", time).data(replay.to_owned());
        assert_eq!(laps.submit(lap).await.unwrap().is_changed(), replay == kept);
        assert_eq!(data_of(&laps, "ada").await.unwrap(), kept);
    }
    laps.add("ada", 5).await.unwrap();
    assert_eq!(laps.top(1).await.unwrap()[0].data().unwrap(), "d");
    assert!(laps.set_data("ada", &"e".to_owned()).await.unwrap());
    assert_eq!(data_of(&laps, "ada").await.unwrap(), "e");

    laps.set("bob", 1).await.unwrap();
    laps.remove("ada").await.unwrap();
    assert!(!laps.set_data("ada", &"f".to_owned()).await.unwrap());
    laps.set("ada", 1).await.unwrap();
    assert_eq!(data_of(&laps, "ada").await, None);
}

#[tokio::test]
async fn bad_data_costs_no_other_entry() {
    let plain = board(&Backend::shared()).await;
    let named = plain.clone().with_data::<String>().max_data_size(5);
    let submit = |name: &str| named.submit(Submission::set("ada", 2).data(name.to_owned()));
    assert_eq!(kind(submit("Augusta").await), ErrorKind::TooLarge);
    assert_eq!(plain.count().await.unwrap(), 0);
    submit("Ada").await.unwrap();
    plain
        .with_data()
        .submit(Submission::set("bob", 1).data(7))
        .await
        .unwrap();

    let top = named.top(2).await.unwrap();
    assert_eq!(
        (top[0].data().unwrap().as_str(), top[1].data()),
        ("Ada", None)
    );
}
