//! `bloom` under faults: no item that was inserted is denied, while rebuilds come and go.

use std::cell::RefCell;

use redis_layers::Result;
use redis_layers::bloom::BloomFilter;

use super::Storm;
use crate::support::eventually;

pub(super) async fn workload(storm: Storm) {
    let filter = |redis| BloomFilter::new(&redis, "storm", 10_000, 1e-6).unwrap();
    let (user, rebuilder) = (filter(storm.connect().await), filter(storm.connect().await));
    let database = RefCell::new(Vec::new());
    let rebuild = async || -> Result<()> {
        let mut rebuild = rebuilder.begin_rebuild().await?;
        let snapshot: Vec<String> = database.borrow().clone();
        rebuild.insert_many(snapshot).await?;
        rebuild.finish().await
    };
    eventually("the filter is built", async || rebuild().await.is_ok()).await;

    let using = async {
        let mut inserted = Vec::new();
        while !storm.is_over() {
            let item = database.borrow().len().to_string();
            database.borrow_mut().push(item.clone());
            if storm.attempt(user.insert(&item)).await.is_ok() {
                inserted.push(item);
            }
            let recent = inserted.iter().rev().take(10);
            if let Ok(answers) = storm.attempt(user.might_contain_many(recent)).await {
                assert!(storm.may_lose_writes() || !answers.contains(&false));
            }
        }
        inserted
    };
    let rebuilding = async {
        while !storm.is_over() {
            if let Err(error) = rebuild().await {
                // Only for its check of the kind.
                let _ = storm.attempt(async { Err::<(), _>(error) }).await;
            }
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
    };
    let (mut asked, ()) = tokio::join!(using, rebuilding);

    asked.push("never inserted".to_owned());
    eventually("the filter answers", async || {
        let Ok(mut answers) = user.might_contain_many(&asked).await else {
            return false;
        };
        let admits_stranger = answers.pop().unwrap();
        assert!(storm.may_lose_writes() || !(admits_stranger || answers.contains(&false)));
        true
    })
    .await;
}
