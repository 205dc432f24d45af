use futures_util::future::try_join_all;

use crate::support::Server;

#[tokio::test]
async fn points_from_both_add_up() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| {
        layers::leaderboard::Leaderboard::new(&redis, "arcade")
    });
    let players = Vec::from_iter((1..=50_i64).map(|points| (format!("player {points}"), points)));
    for _ in 0..3 {
        let (by_first, by_second) = tokio::join!(
            try_join_all(players.iter().map(|(name, it)| first.add(name, *it))),
            try_join_all(players.iter().map(|(name, it)| second.add(name, *it))),
        );
        by_first.unwrap();
        by_second.unwrap();
    }
    let top = second.top(100).await.unwrap();
    let rows = top.iter().map(|it| (it.member(), it.score().to_i64()));
    let expected = players
        .iter()
        .rev()
        .map(|(name, it)| (&**name, Some(6 * it)));
    assert_eq!(Vec::from_iter(rows), Vec::from_iter(expected));
}

#[tokio::test]
async fn ties_data_and_removals_carry_over() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| {
        let laps = layers::leaderboard::Leaderboard::new(&redis, "laps");
        laps.low_wins().decimals(3).with_data::<String>()
    });
    first.set("zoe", 61.204).await.unwrap();
    first.set_data("zoe", &"replay".to_owned()).await.unwrap();
    second.set("mia", 61.204).await.unwrap();
    first.set("ada", 61.204).await.unwrap();
    second.keep_best("zoe", 70.0).await.unwrap();

    let top = second.top(10).await.unwrap();
    let members = Vec::from_iter(top.iter().map(|entry| entry.member()));
    assert_eq!(members, ["zoe", "mia", "ada"]);
    assert_eq!(top[0].score().to_string(), "61.204");
    assert_eq!(top[0].data().unwrap(), "replay");

    assert!(second.remove("zoe").await.unwrap());
    assert_eq!(first.entry("ada").await.unwrap().unwrap().rank(), 2);
}
