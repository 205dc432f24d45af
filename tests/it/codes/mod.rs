//! One-time codes and links.

use std::time::Duration;

use redis_layers::codes::{OneTimeCodes, OneTimeLinks, Redemption};
use redis_layers::{ErrorKind, Result};

use crate::support::{Admin, Backend, FaultProxy, Link, eventually, join_all};

const HOUR: Duration = Duration::from_secs(3600);
const NEVER_ISSUED: &str = "no code";

async fn links(backend: &Backend) -> OneTimeLinks<u32> {
    OneTimeLinks::new(&backend.connect().await, "reset")
}

async fn codes(backend: &Backend) -> OneTimeCodes<u32> {
    OneTimeCodes::new(&backend.connect().await, "login")
}

fn kind<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("an error").kind()
}

fn wrong(tries_left: u32) -> Redemption<u32> {
    Redemption::Wrong { tries_left }
}

#[tokio::test]
async fn of_many_who_present_a_code_on_two_instances_one_gets_it() {
    let backend = Backend::shared();
    let both = [links(&backend).await, links(&backend).await];
    let token = both[0].issue(&7).await.unwrap();
    for _ in 0..2 {
        assert_eq!(both[1].peek(&token).await.unwrap(), Some(7));
    }
    let redeemed = join_all((0..20).map(|at| both[at % 2].redeem(&token))).await;
    assert_eq!(
        Vec::from_iter(redeemed.into_iter().filter_map(Result::unwrap)),
        [7]
    );
    assert_eq!(both[0].peek(&token).await.unwrap(), None);

    let both = [codes(&backend).await, codes(&backend).await];
    let code = both[0].issue("ann", &8).await.unwrap();
    assert!(code.len() == 6 && code.bytes().all(|it| it.is_ascii_digit()));
    assert_eq!(
        both[1].peek("ann", &code).await.unwrap().accepted(),
        Some(8)
    );
    assert_eq!(
        both[1].redeem("bob", &code).await.unwrap(),
        Redemption::Absent
    );
    let redeemed = join_all((0..20).map(|at| both[at % 2].redeem("ann", &code))).await;
    assert_eq!(
        Vec::from_iter(redeemed.into_iter().filter_map(|it| it.unwrap().accepted())),
        [8]
    );
}

#[tokio::test]
async fn a_lost_reply_costs_neither_the_code_nor_a_second_try() {
    let backend = Backend::private().patient();
    let proxy = FaultProxy::to(&backend).await;
    let codes = codes(proxy.backend()).await;
    let code = codes.issue("ann", &7).await.unwrap();
    proxy.set(Link::LosingOneReply);
    assert_eq!(codes.redeem("ann", NEVER_ISSUED).await.unwrap(), wrong(4));
    proxy.set(Link::LosingOneReply);
    assert_eq!(
        codes.redeem("ann", &code).await.unwrap().accepted(),
        Some(7)
    );
    assert_eq!(proxy.link(), Link::Healthy);
    assert_eq!(
        codes.redeem("ann", &code).await.unwrap(),
        Redemption::Absent
    );
}

#[tokio::test]
async fn a_new_code_replaces_the_last_and_gives_no_new_tries() {
    let codes = codes(&Backend::shared()).await.digits(20);
    let first = codes.issue("ann", &1).await.unwrap();
    assert_eq!(codes.redeem("ann", "").await.unwrap(), wrong(4));
    assert_eq!(codes.peek("ann", NEVER_ISSUED).await.unwrap(), wrong(3));
    codes.issue("ann", &2).await.unwrap();
    assert_eq!(codes.redeem("ann", &first).await.unwrap(), wrong(2));
    assert!(codes.revoke("ann").await.unwrap() && !codes.revoke("ann").await.unwrap());
    let third = codes.issue("ann", &3).await.unwrap();

    let guesses = join_all((0..50).map(|_| codes.redeem("ann", NEVER_ISSUED))).await;
    let is_answered = |it: &Result<_>| matches!(it, Ok(Redemption::Wrong { .. }));
    assert_eq!(guesses.into_iter().filter(is_answered).count(), 1);
    let locked = codes.redeem("ann", &third).await.unwrap();
    assert!(matches!(locked, Redemption::Locked { retry_after } if retry_after > HOUR / 2));
    assert_eq!(kind(codes.issue("ann", &4).await), ErrorKind::Busy);
}

#[tokio::test]
async fn time_ends_a_code_and_a_lockout_and_success_gives_new_tries() {
    let (backend, clock) = Backend::with_clock();
    let (codes, links) = (
        codes(&backend).await.max_wrong_tries(2, HOUR),
        links(&backend).await,
    );
    for _ in 0..2 {
        let code = codes.issue("ann", &1).await.unwrap();
        assert_eq!(codes.redeem("ann", NEVER_ISSUED).await.unwrap(), wrong(1));
        assert_eq!(
            codes.redeem("ann", &code).await.unwrap().accepted(),
            Some(1)
        );
    }
    let (code, token) = (
        codes.issue("ann", &1).await.unwrap(),
        links.issue(&1).await.unwrap(),
    );
    assert_eq!(codes.redeem("ann", NEVER_ISSUED).await.unwrap(), wrong(1));
    clock.set_ahead(HOUR / 3);
    assert_eq!(
        codes.redeem("ann", &code).await.unwrap(),
        Redemption::Absent
    );
    assert_eq!(links.redeem(&token).await.unwrap(), None);
    codes.issue("ann", &1).await.unwrap();
    let second = codes.redeem("ann", NEVER_ISSUED).await.unwrap();
    assert!(matches!(second, Redemption::Locked { .. }));
    clock.set_ahead(HOUR * 2);
    eventually("all has expired", async || backend.keys().is_empty()).await;
    codes.issue("ann", &1).await.unwrap();
}

#[tokio::test]
async fn a_subjects_link_is_replaced_and_revoked() {
    let links = links(&Backend::shared()).await;
    let first = links.issue_for("ann", &1).await.unwrap();
    let second = links.issue_for("ann", &2).await.unwrap();
    let other = links.issue_for("bob", &3).await.unwrap();
    assert_eq!(links.redeem(&first).await.unwrap(), None);
    assert_eq!(links.peek(&second).await.unwrap(), Some(2));
    assert!(links.revoke("ann").await.unwrap());
    assert_eq!(links.redeem(&second).await.unwrap(), None);
    assert_eq!(links.redeem(&other).await.unwrap(), Some(3));
}

#[tokio::test]
async fn a_code_is_read_as_people_type_it_and_redis_has_only_digests() {
    let backend = Backend::shared();
    let (codes, links) = (codes(&backend).await.characters(8), links(&backend).await);
    let (codes, without_secret) = (codes.clone().secret("pepper"), codes);
    let subject = "ann@example.com";
    let code = codes.issue(subject, &1).await.unwrap();
    let token = links.issue_for(subject, &2).await.unwrap();
    for key in backend.keys() {
        let stored: Vec<String> = match key.ends_with(":record") {
            true => backend.query(("HVALS", &key)),
            false => backend.query(("MGET", &key)),
        };
        let all = format!("{key} {stored:?}");
        assert!(
            ![&*code, &*token, "example"]
                .iter()
                .any(|it| all.contains(it)),
            "{all}"
        );
    }
    let typed = |code: &str| format!(" {}-{}\u{a0}\n", &code[..4], code[4..].to_lowercase());
    assert_eq!(without_secret.peek(subject, &code).await.unwrap(), wrong(4));
    assert_eq!(
        codes
            .redeem(subject, &typed(&code))
            .await
            .unwrap()
            .accepted(),
        Some(1)
    );
    assert_eq!(links.redeem(&format!("{token}0")).await.unwrap(), None);
    assert_eq!(links.redeem(&typed(&token)).await.unwrap(), Some(2));
}

#[tokio::test]
async fn a_full_server_still_counts_wrong_tries() {
    let backend = Backend::private().patient();
    let codes = codes(&backend).await;
    let code = codes.issue("ann", &1).await.unwrap();
    backend.run(("CONFIG", "SET", "maxmemory", 1));
    assert_eq!(kind(codes.issue("bob", &1).await), ErrorKind::Unavailable);
    assert_eq!(codes.redeem("ann", NEVER_ISSUED).await.unwrap(), wrong(4));
    assert_eq!(
        codes.redeem("ann", &code).await.unwrap().accepted(),
        Some(1)
    );
}

#[tokio::test]
async fn wrong_options_and_sizes_are_refused() {
    let backend = Backend::shared();
    let codes = codes(&backend).await;
    let mistakes = [
        codes.clone().digits(3),
        codes.clone().characters(33),
        codes.clone().ttl(Duration::ZERO),
        codes.clone().ttl(Duration::MAX),
        codes.clone().max_wrong_tries(0, HOUR),
        codes.clone().secret(""),
    ];
    for mistake in mistakes {
        assert_eq!(kind(mistake.issue("ann", &1).await), ErrorKind::Config);
        assert_eq!(kind(mistake.validate()), ErrorKind::Config);
    }
    assert_eq!(kind(codes.issue("", &1).await), ErrorKind::InvalidInput);
    assert_eq!(
        kind(codes.issue(&"a".repeat(1025), &1).await),
        ErrorKind::TooLarge
    );
    let texts = OneTimeLinks::<String>::new(&backend.connect().await, "texts");
    assert_eq!(
        kind(texts.issue(&"a".repeat(8192)).await),
        ErrorKind::TooLarge
    );
    assert_eq!(texts.redeem(&"é".repeat(1 << 20)).await.unwrap(), None);
    assert!(backend.keys().is_empty());
}
