//! Topics: IDs, the history, and resuming.

use std::ops::Range;
use std::time::Duration;

use axum::response::{IntoResponse, Sse};
use futures_util::StreamExt;
use http::HeaderMap;
use http_body_util::BodyExt;
use redis_layers::ErrorKind;
use redis_layers::pubsub::{MessageId, Missed, Topic, TopicSubscription};

use crate::support::{Admin, Backend, FaultProxy, Link, eventually, soon, try_join_all};

async fn two_instances(
    backend: &Backend,
    set_up: impl Fn(Topic<u32>) -> Topic<u32>,
) -> [Topic<u32>; 2] {
    let handles = [backend.connect().await, backend.connect().await];
    handles.map(|redis| set_up(Topic::new(&redis, "news")))
}

async fn publish(topic: &Topic<u32>, numbers: Range<u32>) -> Vec<MessageId> {
    let mut ids = Vec::new();
    for number in numbers {
        ids.push(topic.publish(&number).await.unwrap());
    }
    ids
}

async fn after(topic: &Topic<u32>, id: MessageId) -> TopicSubscription<u32> {
    topic.subscribe_after(Some(id)).await.unwrap()
}

async fn expect(subscription: &mut TopicSubscription<u32>, numbers: Range<u32>) {
    for expected in numbers {
        let (id, number) = soon("a message", subscription.recv()).await.unwrap();
        assert_eq!((number, id), (expected, subscription.last_id()));
    }
}

async fn expect_beyond_history(subscription: &mut TopicSubscription<u32>) {
    let item = soon("word of missed messages", subscription.recv()).await;
    assert!(matches!(item, Err(Missed::BeyondHistory)), "{item:?}");
}

#[tokio::test]
async fn a_subscriber_resumes_after_any_id_on_another_instance() {
    let [a, b] = two_instances(&Backend::shared(), |topic| topic).await;
    let mut ids = vec![b.last_id().await.unwrap()];
    ids.extend(publish(&a, 0..300).await);
    assert!(ids.is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(b.last_id().await.unwrap(), ids[300]);

    let mut subscriptions = vec![
        (0, after(&b, MessageId::ZERO).await),
        (300, b.subscribe().await.unwrap()),
    ];
    for first in [0, 1, 43, 44, 45, 299, 300] {
        subscriptions.push((first, after(&b, ids[first as usize]).await));
    }
    publish(&a, 300..303).await;
    for (first, subscription) in &mut subscriptions {
        expect(subscription, *first..303).await;
    }
}

#[tokio::test]
async fn resuming_amid_several_publishers_loses_and_repeats_nothing() {
    let topics = two_instances(&Backend::shared(), |topic| topic).await;
    let start = topics[0].last_id().await.unwrap();
    let publishing = async {
        let (a, b) = tokio::join!(publish(&topics[0], 0..200), publish(&topics[1], 200..400));
        let mut published = Vec::from_iter(a.into_iter().chain(b).zip(0..));
        published.sort();
        published
    };
    let receiving = async {
        let (mut received, mut last, mut random) = (Vec::new(), start, fastrand::Rng::with_seed(1));
        while received.len() < 400 {
            let mut subscription = after(&topics[random.usize(..2)], last).await;
            for _ in 0..random.usize(..30).min(400 - received.len()) {
                received.push(soon("a message", subscription.recv()).await.unwrap());
            }
            last = subscription.last_id();
        }
        received
    };
    let (published, received) = tokio::join!(publishing, receiving);
    assert_eq!(received, published);
}

#[tokio::test]
async fn a_subscriber_is_told_exactly_when_the_history_does_not_reach_back() {
    let backend = Backend::shared();
    let [a, b] = two_instances(&backend, |topic| topic.history(5)).await;
    let ids = publish(&a, 0..12).await;
    expect(&mut after(&b, ids[6]).await, 7..12).await;
    for too_old in [ids[5], ids[0], MessageId::ZERO] {
        let mut subscription = after(&b, too_old).await;
        assert_eq!(subscription.last_id(), too_old);
        expect_beyond_history(&mut subscription).await;
        assert_eq!(subscription.last_id(), ids[6]);
        expect(&mut subscription, 7..12).await;
    }
    let [key] = &backend.keys()[..] else { panic!() };
    assert_eq!(backend.query::<usize>(("HLEN", key)), 5 + 2 * 5);
    assert!((86_000..=86_400).contains(&backend.query::<i64>(("TTL", key))));

    let mut from_the_future = after(&b, "9999999999999999".parse().unwrap()).await;
    expect_beyond_history(&mut from_the_future).await;
    publish(&a, 12..13).await;
    expect(&mut from_the_future, 12..13).await;
}

#[tokio::test]
async fn the_history_is_bounded_in_bytes_and_large_messages_come_whole() {
    let redis = Backend::shared().connect().await;
    let topic = Topic::<String>::new(&redis, "large").max_history_size(700_000);
    let mut live = topic.subscribe().await.unwrap();
    let texts = ["a", "b", "c", "d"].map(|letter| letter.repeat(200_000));
    for text in &texts {
        let id = topic.publish(text).await.unwrap();
        assert!(live.recv().await.unwrap() == (id, text.clone()));
    }
    let mut resumed = topic.subscribe_after(Some(MessageId::ZERO)).await.unwrap();
    assert!(matches!(resumed.recv().await, Err(Missed::BeyondHistory)));
    for text in &texts[1..] {
        assert!(resumed.recv().await.unwrap().1 == *text);
    }
}

#[tokio::test]
async fn a_slow_subscriber_catches_up_from_the_history() {
    let [a, b] = two_instances(&Backend::shared(), |topic| topic.history(2000)).await;
    let (mut slow, mut quick) = (b.subscribe().await.unwrap(), b.subscribe().await.unwrap());
    publish(&a, 0..1100).await;
    expect(&mut quick, 0..1100).await;
    expect(&mut slow, 0..1100).await;
    publish(&a, 1100..1101).await;
    expect(&mut slow, 1100..1101).await;
}

#[tokio::test]
async fn an_outage_loses_nothing_unless_it_outlasts_the_history() {
    let backend = Backend::private();
    let proxy = FaultProxy::to(&backend).await;
    let publisher = Topic::new(&backend.patient().connect().await, "news").history(10);
    let topic = Topic::<u32>::new(&proxy.backend().connect().await, "news");
    let mut subscription = topic.subscribe().await.unwrap();
    for (numbers, kept) in [(0..10, 0..10), (10..21, 11..21)] {
        proxy.set(Link::HalfOpen);
        publish(&publisher, numbers.clone()).await;
        eventually("the outage is noticed", async || {
            !subscription.is_connected()
        })
        .await;
        proxy.set(Link::Healthy);
        if kept != numbers {
            expect_beyond_history(&mut subscription).await;
        }
        expect(&mut subscription, kept).await;
    }
}

#[tokio::test]
async fn an_expired_history_is_reported_only_to_those_who_were_away() {
    let backend = Backend::shared();
    let [a, b] = two_instances(&backend, |topic| topic).await;
    let mut stayed = b.subscribe().await.unwrap();
    let before_any = stayed.last_id();
    let ids = publish(&a.clone().ttl(Duration::from_millis(20)), 0..1).await;
    eventually("the history expires", async || backend.keys().is_empty()).await;
    publish(&a, 1..2).await;
    expect(&mut stayed, 0..2).await;
    for id in [before_any, ids[0]] {
        let mut was_away = after(&b, id).await;
        expect_beyond_history(&mut was_away).await;
        expect(&mut was_away, 1..2).await;
    }
}

#[tokio::test]
async fn writes_that_redis_lost_are_reported_and_nothing_is_repeated() {
    let backend = Backend::shared();
    let [a, b] = two_instances(&backend, |topic| topic).await;
    publish(&a, 0..3).await;
    let key = backend.keys().remove(0);
    let replica: Vec<u8> = backend.query(("DUMP", &key));
    let mut stayed = b.subscribe().await.unwrap();
    let lost = publish(&a, 3..6).await;
    expect(&mut stayed, 3..6).await;

    backend.run(("RESTORE", &key, 0, replica, "REPLACE"));
    publish(&a, 6..12).await;
    for mut subscription in [stayed, after(&b, lost[1]).await] {
        expect_beyond_history(&mut subscription).await;
        expect(&mut subscription, 6..12).await;
    }
}

#[tokio::test]
async fn a_message_that_cannot_be_read_is_skipped_with_notice() {
    let redis = Backend::shared().connect().await;
    let texts = Topic::<String>::new(&redis, "news");
    let numbers = Topic::<u32>::new(&redis, "news").max_message_size(4);
    let live = numbers.subscribe().await.unwrap();
    texts.publish(&"x".to_owned()).await.unwrap();
    texts.publish(&"too long".to_owned()).await.unwrap();
    publish(&numbers, 9999..10_000).await;
    for mut subscription in [live, after(&numbers, MessageId::ZERO).await] {
        for kind in [ErrorKind::Codec, ErrorKind::TooLarge] {
            let item = soon("a message", subscription.recv()).await;
            assert!(matches!(&item, Err(Missed::Undecodable(error)) if error.kind() == kind));
        }
        expect(&mut subscription, 9999..10_000).await;
    }
}

#[tokio::test]
async fn a_history_that_cannot_be_read_is_reported_and_tried_again() {
    let backend = Backend::private().patient();
    let [a, b] = two_instances(&backend, |topic| topic).await;
    let mut subscription = b.subscribe().await.unwrap();
    let key = backend.keys().remove(0);
    backend.run(("HSET", &key, "format", "2"));
    backend.run(("CLIENT", "KILL", "TYPE", "pubsub"));
    let item = soon("the error", subscription.recv()).await;
    assert!(matches!(item, Err(Missed::Unreadable(_))), "{item:?}");
    backend.run(("HSET", &key, "format", "1"));
    publish(&a, 0..1).await;
    expect(&mut subscription, 0..1).await;
}

#[tokio::test]
async fn a_refused_message_is_neither_kept_nor_heard() {
    let backend = Backend::private().patient();
    let [a, b] = two_instances(&backend, |topic| topic).await;
    let mut live = b.subscribe().await.unwrap();
    backend.run(("CONFIG", "SET", "maxmemory", 1));
    assert!(a.publish(&7).await.unwrap_err().is_outage());
    // On the handle that is subscribed already, since a full server may refuse another.
    let resumed = after(&b, live.last_id()).await;
    backend.run(("CONFIG", "SET", "maxmemory", 0));
    backend.run(("ACL", "SETUSER", "default", "-@pubsub"));
    a.publish(&8).await.unwrap_err();
    backend.run(("ACL", "SETUSER", "default", "+@all"));
    publish(&a, 0..1).await;
    expect(&mut live, 0..1).await;
    expect(&mut after(&b, resumed.last_id()).await, 0..1).await;
}

#[tokio::test]
async fn children_are_apart_whatever_their_names() {
    let [a, b] = two_instances(&Backend::shared(), |topic| topic).await;
    let family = |topic: &Topic<u32>| {
        let parts = ["", "a", "a:b", "a%3Ab", "{a}", "é *", &"x".repeat(1000)];
        let mut family = Vec::from(parts.map(|part| topic.child(part)));
        family.extend([topic.child("a").child("b"), topic.clone()]);
        family
    };
    let listening = family(&b);
    let live = try_join_all(listening.iter().map(Topic::subscribe)).await;
    for (topic, number) in family(&a).iter().zip(0..) {
        topic.publish(&number).await.unwrap();
    }
    for ((topic, mut live), number) in listening.iter().zip(live.unwrap()).zip(0..) {
        expect(&mut live, number..number + 1).await;
        expect(&mut after(topic, MessageId::ZERO).await, number..number + 1).await;
    }
}

#[tokio::test]
async fn wrong_options_and_sizes_are_refused() {
    let backend = Backend::shared();
    let [topic, _] = two_instances(&backend, |topic| topic).await;
    for wrong in [
        topic.clone().history(0),
        topic.clone().history(50_001),
        topic.clone().max_history_size(0),
        topic.clone().max_message_size(0),
        topic.clone().ttl(Duration::ZERO),
    ] {
        let errors = [
            wrong.publish(&1).await.err(),
            wrong.subscribe().await.err(),
            wrong.last_id().await.err(),
            wrong.validate().err(),
        ];
        assert!(
            errors
                .into_iter()
                .all(|error| error.unwrap().kind() == ErrorKind::Config)
        );
    }
    for too_large in [
        topic.clone().max_message_size(2),
        topic.child(&"x".repeat(1024)),
    ] {
        assert_eq!(
            too_large.publish(&100).await.unwrap_err().kind(),
            ErrorKind::TooLarge
        );
    }
    assert!(backend.keys().is_empty());

    let largest = topic.history(50_000).ttl(Duration::MAX);
    let largest = largest
        .max_history_size(usize::MAX)
        .max_message_size(usize::MAX);
    publish(&largest, 0..2).await;
    expect(&mut after(&largest, MessageId::ZERO).await, 0..2).await;
}

#[test]
fn last_event_id_is_read_as_clients_write_it() {
    let read = |lines: &[&[u8]]| {
        let mut headers = HeaderMap::new();
        for &line in lines {
            headers.append("Last-Event-ID", line.try_into().unwrap());
        }
        MessageId::from_last_event_id(&headers).map_err(|error| error.kind())
    };
    let id: MessageId = " 1700000000000042\n".parse().unwrap();
    assert_eq!(read(&[]), Ok(None));
    assert_eq!(read(&[b" "]), Ok(None));
    assert_eq!(read(&[b" 1700000000000042\t"]), Ok(Some(id)));
    assert_eq!(
        read(&[b"1700000000000042, 1700000000000042", b""]),
        Ok(Some(id))
    );
    assert_eq!(read(&[b"1", b"2"]), Err(ErrorKind::InvalidInput));
    for bad in [
        &b"null"[..],
        b"-1",
        b"+1",
        b"1-0",
        b"1e3",
        b"\xff",
        b"17000000000000420",
    ] {
        assert_eq!(read(&[bad]), Err(ErrorKind::InvalidInput));
    }
    let json = serde_json::to_string(&id).unwrap();
    assert_eq!(json, "\"1700000000000042\"");
    assert_eq!(serde_json::from_str::<MessageId>(&json).unwrap(), id);
}

#[tokio::test]
async fn a_history_that_begins_again_at_an_earlier_time_is_heard_or_reported() {
    let (backend, clock) = Backend::with_clock();
    let [topic, _] = two_instances(&backend, |topic| topic).await;
    let mut by_push = topic.subscribe().await.unwrap();
    publish(&topic, 0..2).await;
    expect(&mut by_push, 0..2).await;
    let mut by_history = after(&topic, MessageId::ZERO).await;
    expect(&mut by_history, 0..2).await;

    clock.set_behind(Duration::from_secs(3600));
    backend.run(("DEL", backend.keys()));
    publish(&topic, 2..7).await;
    expect(&mut by_push, 2..7).await;
    expect_beyond_history(&mut by_history).await;
    publish(&topic, 7..9).await;
    expect(&mut by_push, 7..9).await;
    expect(&mut by_history, 7..9).await;
}

#[tokio::test]
async fn the_history_is_paged_backwards_past_what_does_not_decode() {
    let backend = Backend::shared();
    let [topic, other] = two_instances(&backend, |topic| topic.history(601)).await;
    assert_eq!(other.latest(5).await.unwrap(), []);
    assert!(backend.keys().is_empty());

    let mut ids = publish(&topic, 0..650).await;
    let texts = Topic::<String>::new(&backend.connect().await, "news").history(601);
    texts.publish(&"no number".to_owned()).await.unwrap();
    ids.extend(publish(&topic, 650..700).await);
    let expected = |numbers: Range<u32>| Vec::from_iter(numbers.map(|it| (ids[it as usize], it)));
    assert_eq!(other.latest(400).await.unwrap(), expected(300..700));
    assert_eq!(other.before(ids[300], 1).await.unwrap(), expected(299..300));
    assert_eq!(
        other.before(ids[299], 1000).await.unwrap(),
        expected(100..299)
    );
    for id in [ids[100], ids[0], MessageId::ZERO] {
        assert_eq!(other.before(id, 5).await.unwrap(), []);
    }
    assert_eq!(
        other.latest(1001).await.unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
}

#[tokio::test]
async fn each_message_is_an_event_with_data_even_if_its_text_is_empty() {
    let [topic, _] = two_instances(&Backend::shared(), |topic| topic).await;
    let (start, ids) = (topic.last_id().await.unwrap(), publish(&topic, 0..2).await);
    let events = (after(&topic, start).await).into_events(|count| "a\r\nb".repeat(count as usize));
    let body = Sse::new(events.take(3)).into_response().into_body();
    let (empty, lines) = (ids[0], ids[1]);
    assert_eq!(
        body.collect().await.unwrap().to_bytes(),
        format!("id: {start}\n\nid: {empty}\ndata:  \n\nid: {lines}\ndata: a\ndata: b\n\n")
    );
}
