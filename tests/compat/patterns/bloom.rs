use crate::support::Server;

#[tokio::test]
async fn a_filter_holds_what_both_insert_also_during_a_rebuild() {
    let server = Server::start().await;
    let (first, second) = each_version!(server, |redis| {
        layers::bloom::BloomFilter::new(&redis, "skus", 100_000, 0.001).unwrap()
    });
    let items = Vec::from_iter((0..2000).map(|number| format!("sku-{number}")));

    let mut rebuild = first.begin_rebuild().await.unwrap();
    let refusal = second.begin_rebuild().await.unwrap_err();
    assert_eq!(refusal.kind(), super::second::ErrorKind::Busy);
    rebuild.insert_many(&items).await.unwrap();
    second.insert("meanwhile").await.unwrap();
    rebuild.finish().await.unwrap();

    assert!(second.is_built().await.unwrap());
    let found = second.might_contain_many(&items).await.unwrap();
    assert_eq!(found, [true; 2000]);
    assert!(first.might_contain("meanwhile").await.unwrap());
    assert!(!second.might_contain("absent").await.unwrap());
}
