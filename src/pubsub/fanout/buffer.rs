//! The messages that some local subscriber has yet to read.
//!
//! Each is kept once for all subscribers, so that the connection's work for a message and the
//! memory for a backlog do not grow with their number. tokio's broadcast channel would allocate
//! its whole capacity for each quiet channel, and cannot be bounded in bytes.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};

use bytes::Bytes;

use crate::error::Result;
use crate::pubsub::subscription::Missed;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub(crate) messages: usize,
    pub(crate) bytes: usize,
}

#[derive(Clone)]
pub(crate) struct Received {
    pub(crate) channel: Arc<str>,
    pub(crate) payload: Result<Bytes>,
}

impl Received {
    fn size(&self) -> usize {
        self.payload.as_ref().map_or(0, Bytes::len)
    }
}

struct Held {
    received: Received,
    gaps_before: u64,
    unread_by: usize,
}

/// A subscriber's position in the buffer.
pub(super) struct Cursor {
    id: u64,
    position: u64,
    gaps_seen: u64,
}

pub(super) type Waiting = HashMap<u64, Waker>;

pub(super) struct Buffer {
    bounds: Bounds,
    held: VecDeque<Held>,
    held_bytes: usize,
    /// The position of the first held message.
    start: u64,
    gaps: u64,
    readers: usize,
    last_id: u64,
    waiting: Waiting,
}

impl Buffer {
    pub(super) fn new(bounds: Bounds) -> Self {
        Self {
            bounds,
            held: VecDeque::new(),
            held_bytes: 0,
            start: 0,
            gaps: 0,
            readers: 0,
            last_id: 0,
            waiting: Waiting::new(),
        }
    }

    pub(super) fn join(&mut self) -> Cursor {
        self.readers += 1;
        self.last_id += 1;
        Cursor {
            id: self.last_id,
            position: self.start + self.held.len() as u64,
            gaps_seen: self.gaps,
        }
    }

    #[must_use = "drop it outside the lock"]
    pub(super) fn leave(&mut self, cursor: &Cursor) -> Option<Waker> {
        self.readers -= 1;
        let unread = self.index_of(cursor)..;
        self.held
            .range_mut(unread)
            .for_each(|held| held.unread_by -= 1);
        self.trim();
        self.waiting.remove(&cursor.id)
    }

    #[must_use = "wake them outside the lock"]
    pub(super) fn push(&mut self, received: Received) -> Waiting {
        self.held_bytes += received.size();
        self.held.push_back(Held {
            received,
            gaps_before: self.gaps,
            unread_by: self.readers,
        });
        self.trim();
        std::mem::take(&mut self.waiting)
    }

    #[must_use = "wake them outside the lock"]
    pub(super) fn mark_gap(&mut self) -> Waiting {
        self.gaps += 1;
        std::mem::take(&mut self.waiting)
    }

    pub(super) fn poll(
        &mut self,
        cursor: &mut Cursor,
        waker: &Waker,
    ) -> Poll<Result<Received, Missed>> {
        if cursor.position < self.start {
            let dropped = self.start - std::mem::replace(&mut cursor.position, self.start);
            return Poll::Ready(Err(Missed::Lagged(dropped)));
        }
        let index = self.index_of(cursor);
        let next = self.held.get_mut(index);
        let gaps = next.as_ref().map_or(self.gaps, |held| held.gaps_before);
        if std::mem::replace(&mut cursor.gaps_seen, gaps) != gaps {
            return Poll::Ready(Err(Missed::Gap));
        }
        let Some(held) = next else {
            self.waiting.insert(cursor.id, waker.clone());
            return Poll::Pending;
        };
        let received = held.received.clone();
        held.unread_by -= 1;
        cursor.position += 1;
        self.trim();
        Poll::Ready(Ok(received))
    }

    fn index_of(&self, cursor: &Cursor) -> usize {
        cursor.position.saturating_sub(self.start) as usize
    }

    /// Drops what everyone has read, and what is over the bounds. The newest message always fits.
    fn trim(&mut self) {
        while let Some(oldest) = self.held.front() {
            let is_over = self.held.len() > self.bounds.messages
                || (self.held_bytes > self.bounds.bytes && self.held.len() > 1);
            if oldest.unread_by > 0 && !is_over {
                return;
            }
            self.held_bytes -= oldest.received.size();
            self.start += 1;
            self.held.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_message_is_read_in_order_or_reported(
            steps in prop::collection::vec((0..8_u8, 0..3_usize), 0..200),
        ) {
            let mut buffer = Buffer::new(Bounds { messages: 4, bytes: 6 });
            // For each message, the gaps before it.
            let (mut log, mut gaps) = (Vec::new(), 0);
            // A cursor, the message that it should read next, and the gaps it must know of.
            let mut readers = [(); 3].map(|()| (buffer.join(), 0, 0));
            for (step, who) in steps {
                let (cursor, next, gaps_told) = &mut readers[who];
                match step {
                    0..3 => {
                        let channel = log.len().to_string().into();
                        let payload = Ok(Bytes::from(vec![0; who * 2]));
                        drop(buffer.push(Received { channel, payload }));
                        log.push(gaps);
                    }
                    3 if who == 0 => {
                        drop(buffer.mark_gap());
                        gaps += 1;
                    }
                    3 => {
                        drop(buffer.leave(cursor));
                        readers[who] = (buffer.join(), log.len(), gaps);
                    }
                    _ => {
                        let gaps_due = *log.get(*next).unwrap_or(&gaps);
                        match buffer.poll(cursor, Waker::noop()) {
                            Poll::Ready(Ok(received)) => {
                                prop_assert_eq!(&*received.channel, next.to_string());
                                prop_assert_eq!(*gaps_told, gaps_due);
                                *next += 1;
                            }
                            Poll::Ready(Err(Missed::Lagged(count))) => *next += count as usize,
                            Poll::Ready(Err(_)) => {
                                prop_assert!(*gaps_told < gaps_due);
                                *gaps_told = gaps_due;
                            }
                            Poll::Pending => prop_assert_eq!((*next, *gaps_told), (log.len(), gaps)),
                        }
                    }
                }
                prop_assert!(buffer.held.len() <= 4 && buffer.held_bytes <= 6);
            }
            for (cursor, ..) in &readers {
                drop(buffer.leave(cursor));
            }
            prop_assert!(buffer.held.is_empty() && buffer.waiting.is_empty());
        }
    }
}
