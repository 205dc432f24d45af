//! Which pattern a key belongs to, and what its name tells.

use serde::{Deserialize, Serialize};

/// What a [`Name`](super::Name) is the name of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pattern {
    /// A [`Queue`](crate::queue::Queue).
    Queue,
    /// A [`ListQueue`](crate::queue::ListQueue).
    ListQueue,
    /// A rate limiter, or its layer.
    RateLimit,
    /// A [`Locker`](crate::lock::Locker), or its layer.
    Lock,
    /// This server's share of a Redlock.
    Redlock,
    /// A [`Semaphore`](crate::lock::Semaphore), or its layer.
    Semaphore,
    /// An [`Election`](crate::lock::Election).
    Election,
    /// A typed cache.
    Cache,
    /// An HTTP or gRPC cache.
    HttpCache,
    /// The pending writes of a write-behind cache.
    WriteBehind,
    /// The sessions of a [`SessionLayer`](crate::SessionLayer).
    Session,
    /// A leaderboard, with all its periods.
    Leaderboard,
    /// The records of an idempotency layer.
    Idempotency,
    /// A Bloom filter.
    Bloom,
    /// A watched value.
    Watched,
    /// The history of a resumable topic.
    Topic,
    /// A [`Breaker`](crate::breaker::Breaker), or its layer.
    Breaker,
    /// A [`WaitingRoom`](crate::waiting_room::WaitingRoom), or its layer.
    WaitingRoom,
    /// The rooms of a [`Presence`](crate::presence::Presence).
    Presence,
    /// [`OneTimeCodes`](crate::codes::OneTimeCodes).
    Codes,
    /// [`OneTimeLinks`](crate::codes::OneTimeLinks).
    Links,
}

const KINDS: &[(&str, Pattern)] = &[
    ("queue1", Pattern::Queue),
    ("list1", Pattern::ListQueue),
    ("rate1", Pattern::RateLimit),
    ("breaker1", Pattern::Breaker),
    ("lock1", Pattern::Lock),
    ("redlock1", Pattern::Redlock),
    ("semaphore1", Pattern::Semaphore),
    ("leader1", Pattern::Election),
    ("cache1", Pattern::Cache),
    ("http1", Pattern::HttpCache),
    ("behind1", Pattern::WriteBehind),
    ("session1", Pattern::Session),
    ("board1", Pattern::Leaderboard),
    ("idem1", Pattern::Idempotency),
    ("bloom1", Pattern::Bloom),
    ("watch1", Pattern::Watched),
    ("topic1", Pattern::Topic),
    ("waiting1", Pattern::WaitingRoom),
    ("presence1", Pattern::Presence),
    ("code1", Pattern::Codes),
    ("link1", Pattern::Links),
];

impl Pattern {
    /// What the names of its keys have after the prefix.
    pub(crate) fn kind(self) -> &'static str {
        let known = KINDS.iter().find(|(_, pattern)| *pattern == self);
        known.map_or("", |(kind, _)| kind)
    }
}

/// The pieces of `kind:name:{part}:segment:segment`, each still escaped.
#[derive(Debug, PartialEq)]
pub(super) struct KeyPieces<'a> {
    pub(super) pattern: Pattern,
    pub(super) name: &'a str,
    part: Option<&'a str>,
    segments: Vec<&'a str>,
    /// It holds the name's statistics, which outlast the keys of the pattern itself.
    pub(super) is_statistics: bool,
}

impl<'a> KeyPieces<'a> {
    /// `None` for a key of a longer prefix, of another program or of a later release.
    pub(super) fn parse(key: &'a [u8], prefix: &str) -> Option<Self> {
        let key = str::from_utf8(key).ok()?.strip_prefix(prefix)?;
        let (kind, rest) = key.strip_prefix(':')?.split_once(':')?;
        let (name, part, segments) = match rest.split_once(':') {
            None => (rest, None, Vec::new()),
            Some((name, rest)) => {
                let (part, segments) = rest.strip_prefix('{')?.split_once('}')?;
                (name, Some(part), segments.split(':').skip(1).collect())
            }
        };
        let is_statistics = kind == "stats1";
        let kind = if is_statistics { part? } else { kind };
        let &(_, pattern) = KINDS.iter().find(|(known, _)| *known == kind)?;
        Some(Self {
            is_statistics,
            pattern,
            name,
            part,
            segments,
        })
    }

    /// What an operator may pick from a list. The keys of limiters and caches are left out, since
    /// they are often API keys.
    pub(super) fn item(&self) -> Option<&'a str> {
        match (self.pattern, self.segments.as_slice()) {
            (Pattern::Lock | Pattern::Redlock | Pattern::Semaphore, []) => self.part,
            (Pattern::Presence, []) => self.part,
            (Pattern::Session, ["user"]) => self.part,
            (Pattern::Leaderboard, [period, "members"]) => Some(period),
            _ => None,
        }
    }

    /// What follows a user's key in a key's name, and so is needed to look that key up: a limiter's
    /// algorithm and window, or a cache's partition.
    pub(super) fn suffix(&self) -> Option<&'a str> {
        match (self.pattern, self.segments.as_slice()) {
            // A settlement's receipt belongs to one request, and a rate to its bucket.
            (Pattern::RateLimit, [counter]) if !counter.starts_with(['s', 'r']) => Some(counter),
            (Pattern::Cache | Pattern::HttpCache, ["e", _, partition]) => Some(partition),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_keys_of_this_prefix_and_a_known_kind_are_read() {
        let parse = |key: &'static str| KeyPieces::parse(key.as_bytes(), "rl");
        let lock = parse("rl:lock1:a%3Ab:{order:7}").unwrap();
        assert_eq!((lock.name, lock.item()), ("a%3Ab", Some("order:7")));
        let page = parse("rl:http1:pages:{0}:e:/a%3Ab:shop.example").unwrap();
        assert_eq!((page.item(), page.suffix()), (None, Some("shop.example")));
        assert_eq!(parse("rl:watch1:flags").unwrap().name, "flags");
        for other in [
            "rl:staging:lock1:a:{k}",
            "rl:lock1:lock1:a:{k}",
            "rl2:lock1:a:{k}",
            "rl:lock2:a:{k}",
            "rl:lock1:a:{k",
            "rl:",
        ] {
            assert_eq!(parse(other), None, "{other}");
        }
    }
}
