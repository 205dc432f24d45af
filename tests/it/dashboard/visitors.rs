//! The pages of waiting rooms, presence and one-time codes.

use redis_layers::codes::{OneTimeCodes, OneTimeLinks};
use redis_layers::presence::Presence;
use redis_layers::waiting_room::WaitingRoom;
use serde_json::json;

use super::{Console, HOSTILE, column};
use crate::support::{Backend, eventually};

#[tokio::test]
async fn rooms_members_and_codes_are_shown_without_their_secrets() {
    let redis = Backend::shared().connect().await;
    let room = WaitingRoom::new(&redis, HOSTILE, 1);
    for visitor in ["a", "b", "c"] {
        let _ = room.enter(visitor).await.unwrap();
    }
    let presence = Presence::<u32>::new(&redis, HOSTILE);
    let _membership = presence.join(HOSTILE, HOSTILE, &7).await.unwrap();
    let codes = OneTimeCodes::<u32>::new(&redis, HOSTILE).digits(20);
    let code = codes.issue("ann", &7).await.unwrap();
    let _ = codes.redeem("ann", "wrong").await.unwrap();
    OneTimeLinks::<u32>::new(&redis, HOSTILE)
        .issue_for("bob", &7)
        .await
        .unwrap();

    let console = Console::new(&redis).await;
    eventually("all four are listed", async || {
        let kinds = column(
            &console.page(&[("page", "visitors")]).await["names"],
            "kind",
        );
        kinds
            == json!([
                "Waiting room",
                "Presence",
                "One-time codes",
                "One-time links"
            ])
    })
    .await;
    let page = async |pattern, key: &[(&str, &str)]| {
        let query = [("page", "visit"), ("pattern", pattern), ("name", HOSTILE)];
        console.page(&[&query, key].concat()).await
    };
    let sale = page("waiting_room", &[]).await;
    assert_eq!(
        [&sale["inside"], &sale["capacity"], &sale["waiting"]],
        [1, 1, 2]
    );
    assert_eq!(
        page("presence", &[]).await["rooms"],
        json!([{ "room": HOSTILE, "members": 1 }])
    );
    assert_eq!(
        page("presence", &[("key", HOSTILE)]).await["members"],
        json!([{ "member": HOSTILE }])
    );

    let ann = page("codes", &[("key", " ann ")]).await;
    assert_eq!(
        (&ann["code"], &ann["wrong_tries"]),
        (&json!("issued"), &json!(1))
    );
    assert!(!ann.to_string().contains(&code));
    assert_eq!(page("links", &[("key", "ann")]).await["code"], "none");
    assert_eq!(page("links", &[("key", "bob")]).await["code"], "issued");
}
