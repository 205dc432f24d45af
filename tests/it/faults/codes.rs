//! `codes` under faults: no code is redeemed twice, and a refusal means that another got it.

use redis_layers::codes::{OneTimeCodes, OneTimeLinks};

use super::Storm;

pub(super) async fn workload(storm: Storm) {
    let handles = [storm.connect().await, storm.connect().await];
    let links = handles
        .each_ref()
        .map(|it| OneTimeLinks::<u32>::new(it, "storm"));
    let codes = handles
        .each_ref()
        .map(|it| OneTimeCodes::<u32>::new(it, "storm"));
    let check = |round: u32, results: [redis_layers::Result<Option<u32>>; 2]| {
        let values = Vec::from_iter(results.iter().flatten().flatten());
        let is_answered = results.iter().all(Result::is_ok);
        assert!(values.iter().all(|&&value| value == round));
        assert!(
            values.len() == 1 || (values.is_empty() && !is_answered) || storm.may_lose_writes(),
            "{results:?}"
        );
    };
    for round in (0..).take_while(|_| !storm.is_over()) {
        if let Ok(token) = storm.attempt(links[0].issue(&round)).await {
            let redeem = |at: usize| storm.attempt(links[at].redeem(&token));
            check(round, tokio::join!(redeem(0), redeem(1)).into());
        }
        let subject = round.to_string();
        if let Ok(code) = storm.attempt(codes[0].issue(&subject, &round)).await {
            let redeem = async |at: usize| {
                Ok(storm
                    .attempt(codes[at].redeem(&subject, &code))
                    .await?
                    .accepted())
            };
            check(round, tokio::join!(redeem(0), redeem(1)).into());
        }
    }
}
