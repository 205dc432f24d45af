//! Stored forms of one-time codes and links. They end in the year 2100.

use redis_layers::ErrorKind;
use redis_layers::codes::{OneTimeCodes, OneTimeLinks, Redemption};

use crate::support::{Admin, Backend};

const END: &str = "4102444800000";

#[tokio::test]
async fn a_code_is_a_digest_in_its_subjects_record() {
    let backend = Backend::private().patient();
    let codes = OneTimeCodes::<u32>::new(&backend.connect().await, "login");
    let key = "rl:code1:login:{SZFeDX1LQC4wF9AQvBwOg8rGx5fWwW5m}:record";
    for (codes, digest) in [
        (codes.clone(), "ybFydN4Pw4YFoZvtgcPw00VXhvdsSwLu"),
        (
            codes.clone().secret("pepper"),
            "R0y5_SJhUbIhHkMvZesu-VkzyGmWt4cU",
        ),
    ] {
        backend.run((
            "HSET",
            key,
            &[
                "v", "1", "c", digest, "e", END, "d", "7", "w", "2", "u", END, "a", "x",
            ],
        ));
        assert_eq!(
            codes.redeem("ann", "0").await.unwrap(),
            Redemption::Wrong { tries_left: 2 }
        );
        assert_eq!(
            codes.redeem("ann", "123456").await.unwrap(),
            Redemption::Accepted(7)
        );
        assert_eq!(backend.query::<String>(("HGET", key, "x")), "7");
    }
    backend.run(("HSET", key, "v", "2"));
    assert_eq!(
        codes.issue("ann", &1).await.unwrap_err().kind(),
        ErrorKind::UnknownFormat
    );
}

#[tokio::test]
async fn a_link_points_to_its_subjects_record() {
    let backend = Backend::private().patient();
    let links = OneTimeLinks::<u32>::new(&backend.connect().await, "reset");
    let digest = "KPDYUzxwC1WSbq75Jir5CY1yy-BJN2O0";
    backend.run((
        "SET",
        "rl:link1:reset:{KPDYUzxwC1WSbq75Jir5CY1yy-BJN2O0}",
        "SZFeDX1LQC4wF9AQvBwOg8rGx5fWwW5m",
    ));
    let record = "rl:link1:reset:{SZFeDX1LQC4wF9AQvBwOg8rGx5fWwW5m}:record";
    backend.run(("HSET", record, &["v", "1", "c", digest, "e", END, "d", "7"]));
    assert_eq!(
        links
            .peek("0123456789ABCDEFGHJKMNPQRSTVWXYZ")
            .await
            .unwrap(),
        Some(7)
    );
    assert!(links.revoke("ann").await.unwrap());
}
