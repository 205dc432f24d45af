//! The application's own commands under faults: none is doubled by a retry of ours.

use redis::AsyncCommands;

use super::Storm;

pub(super) async fn workload(storm: Storm) {
    let mut connection = storm.connect().await.connection();
    let key = format!("{}:counter", storm.backend.prefix());
    let (mut sent, mut acknowledged) = (0_u64, 0_u64);
    while !storm.is_over() {
        sent += 1;
        let reply = storm.in_time(connection.incr::<_, _, u64>(&key, 1)).await;
        if let Ok(count) = reply {
            acknowledged += 1;
            assert!(count <= sent, "{sent} increments counted {count}");
            assert!(count >= acknowledged || storm.may_lose_writes());
            storm.succeeded();
        }
    }
}
