//! The stored form of a Bloom filter.

use redis_layers::ErrorKind;
use redis_layers::bloom::BloomFilter;

use crate::support::{Admin, Backend};

/// 7 hashes, 8,193 bits, the ID of a rebuild, and 1 chunk.
const HEADER: &str = "BF1:070000008193ungWv48Bz-pBQUDeXa4iI7ADYaOWF3qc0000000000000001";

/// An item's shard, and the offsets of its bits in that key.
const ADA: (u8, [u32; 7]) = (7, [5595, 2014, 2781, 7896, 973, 6591, 8364]);
const GRACE: (u8, [u32; 7]) = (6, [7885, 4882, 3399, 3436, 4993, 8070, 4474]);

fn key(backend: &Backend, shard: u8) -> String {
    format!("{}:bloom1:users:{{{shard}}}", backend.prefix())
}

async fn filter(backend: &Backend) -> BloomFilter {
    BloomFilter::new(&backend.connect().await, "users", 1_000_000, 0.001).unwrap()
}

#[tokio::test]
async fn a_stored_filter_is_read_and_extended() {
    let backend = Backend::shared();
    for shard in 0..16 {
        backend.run((
            "SET",
            key(&backend, shard),
            [HEADER.as_bytes(), &[0; 1025]].concat(),
        ));
    }
    for offset in ADA.1 {
        backend.run(("SETBIT", key(&backend, ADA.0), offset, 1));
    }
    let staged = format!("{}:next", key(&backend, GRACE.0));
    backend.run(("SET", &staged, HEADER.replace("ungW", "next")));

    let filter = filter(&backend).await;
    assert!(filter.is_built().await.unwrap());
    assert_eq!(
        filter.might_contain_many(["ada", "grace"]).await.unwrap(),
        [true, false]
    );

    filter.insert("grace").await.unwrap();
    for key in [key(&backend, GRACE.0), staged] {
        assert_eq!(backend.query::<u32>(("BITCOUNT", &key, 64, -1)), 7);
        for offset in GRACE.1 {
            assert!(backend.query::<bool>(("GETBIT", &key, offset)));
        }
    }
}

#[tokio::test]
async fn a_later_format_is_left_alone() {
    let backend = Backend::shared();
    let later = HEADER.replace("BF1", "BF2");
    backend.run(("SET", key(&backend, ADA.0), &later));
    backend.run(("HSET", key(&backend, GRACE.0), "format", 2));

    let filter = filter(&backend).await;
    for item in ["ada", "grace"] {
        assert_eq!(
            filter.might_contain(item).await.unwrap_err().kind(),
            ErrorKind::UnknownFormat
        );
        assert_eq!(
            filter.insert(item).await.unwrap_err().kind(),
            ErrorKind::UnknownFormat
        );
    }
    assert_eq!(
        filter.begin_rebuild().await.unwrap_err().kind(),
        ErrorKind::UnknownFormat
    );
    assert_eq!(
        backend.query::<String>(("GET", key(&backend, ADA.0))),
        later
    );
    assert_eq!(
        backend.query::<u8>(("HGET", key(&backend, GRACE.0), "format")),
        2
    );
}
