//! The notices that say which database a message is from.

use futures_util::StreamExt;
use redis_layers::pubsub::Channel;

use crate::support::{Admin, Backend, soon};

const NEWS: &str = "rl:pubsub1:news";

#[tokio::test]
async fn notices_of_format_1() {
    let backend = Backend::private().patient();
    let staging = backend.through(format!("{}/1", backend.url()));
    let news = Channel::<u8>::new(&staging.connect().await, "news");
    let mut subscription = news.subscribe().await.unwrap();
    for (notices, database) in [("zero", 0), ("others", 2), ("others", 1)] {
        let notices = format!("rl:origin1:{notices}");
        backend.run(("PUBLISH", &notices, format!("{database} {NEWS}")));
        backend.run(("PUBLISH", NEWS, database));
        backend.run(("PUBLISH", &notices, format!(" {NEWS}")));
    }
    backend.run(("PUBLISH", NEWS, 9));
    for expected in [1, 9] {
        let message = soon("a message", subscription.recv()).await.unwrap();
        assert_eq!(message.into_value(), expected);
    }

    let client = redis::Client::open(backend.url()).unwrap();
    let mut plain = client.get_async_pubsub().await.unwrap();
    plain.psubscribe("rl:*").await.unwrap();
    news.publish(&7).await.unwrap();
    let sent = plain.on_message().take(3).map(|message| {
        let payload: String = message.get_payload().unwrap();
        format!("{}={payload}", message.get_channel_name())
    });
    let expected = [
        "rl:origin1:others=1 rl:pubsub1:news",
        "rl:pubsub1:news=7",
        "rl:origin1:others= rl:pubsub1:news",
    ];
    assert_eq!(soon("all three", sent.collect::<Vec<_>>()).await, expected);
}
