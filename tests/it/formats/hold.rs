//! The text of a hold, and the tokens that it stands for.

use redis_layers::lock::{Hold, Locker, Semaphore};

use crate::support::{Admin, Backend};

#[tokio::test]
async fn a_hold_is_a_lock_or_permits_under_a_digest_of_its_text() {
    let backend = Backend::private().patient();
    let redis = backend.connect().await;
    let hold: Hold = "AQABAgMEBQYHCAkKCwwNDg8AAAAAAQAAAAAAAABNAAFh"
        .parse()
        .unwrap();
    backend.run((
        "SET",
        "rl:lock1:seats:{a}",
        "ONebF83OTEz3rosEmUproonKReqcjgHQ.0=hold 77",
        "EX",
        600,
    ));
    assert_eq!(hold.fence("a"), Some(77));
    assert!(
        Locker::new(&redis, "seats")
            .release_hold(&hold)
            .await
            .unwrap()
    );

    let hold: Hold = "AQABAgMEBQYHCAkKCwwNDg8AAAACAQAAAAAAAAAAAAFh"
        .parse()
        .unwrap();
    let members = [
        (2, "used"),
        (
            4_102_444_800_000_u64,
            "6DMlb5WawEThyMIXHmaNWubuiRcBcbGZ.0*2-0",
        ),
    ];
    backend.run(("ZADD", "rl:semaphore1:seats:{a}", &members));
    assert!(
        Semaphore::new(&redis, "seats", 5)
            .release_hold(&hold)
            .await
            .unwrap()
    );
    assert!(backend.keys().is_empty());
}
