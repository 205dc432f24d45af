//! `lock` under faults.

use super::Storm;

pub(super) async fn workload(_storm: Storm) {}
