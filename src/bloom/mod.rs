#![doc = manual!("bloom")]

// The `filter` hashes an item by its `layout`, and reads or sets its bits in one of the `shards`.
// A `rebuild` fills new shards beside those, and puts them in their place.

mod filter;
mod layout;
mod rebuild;
mod shards;

pub use filter::BloomFilter;
pub use rebuild::Rebuild;
