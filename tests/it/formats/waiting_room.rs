//! The stored form of a waiting room. Its last call is in the year 2100, so its clock stands still.

use redis_layers::ErrorKind;
use redis_layers::waiting_room::{Entrance, WaitingRoom};

use crate::support::{Admin, Backend};

const STATE: &str = "rl:waiting1:sale:{sale}";

/// The keys `ann` and `bob`.
const ANN: &str = "Sn1byhNlu4ws5TW-r90d00";
const BOB: &str = "z0mV0Dqs9tjJo0Q5NoeeY9";

#[tokio::test]
async fn a_room_is_its_state_and_four_sorted_sets() {
    let backend = Backend::private().patient();
    let room = WaitingRoom::new(&backend.connect().await, "sale", 1).entries_per_minute(2);
    let numbers = [
        ("t", 4_102_444_800_000_u64),
        ("k", 500_000),
        ("e", 9),
        ("s", 490),
        ("m", 4),
        ("p", 8000),
        ("x", 499_000),
    ];
    backend.run(("HSET", STATE, &[("v", 1), ("n", 1), ("o", 5)], &numbers));
    backend.run(("ZADD", format!("{STATE}:inside"), 900_000, ANN));
    backend.run(("ZADD", format!("{STATE}:line"), 17, "first", 18, BOB));
    backend.run((
        "ZADD",
        format!("{STATE}:deadlines"),
        900_000,
        "first",
        900_000,
        BOB,
    ));
    backend.run(("ZADD", format!("{STATE}:log"), 400, 3, 490, 8));

    assert_eq!(room.enter("ann").await.unwrap(), Entrance::Inside);
    assert!(
        matches!(room.enter("bob").await.unwrap(), Entrance::Waiting(it) if it.position() == 1)
    );
    let occupancy = room.occupancy().await.unwrap();
    assert_eq!((occupancy.inside(), occupancy.capacity()), (2, 5));
    backend.run(("HSET", STATE, "v", 2));
    assert_eq!(
        room.enter("ann").await.unwrap_err().kind(),
        ErrorKind::UnknownFormat
    );
}
