//! A lock-free ring with one producer and one consumer.
//!
//! Each fragment takes a slot of one cache line, whose header is written last. A small fragment
//! lies in the slot, so that it costs the consumer one cache miss; a larger one lies in the bulk
//! area, which both sides walk in the same order.

use std::cell::UnsafeCell;
use std::ptr::copy_nonoverlapping;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::{Shareable, Shared};

const SLOTS: u64 = 512;
const INLINE: usize = 56;
const BULK: usize = 512 << 10;
/// Small enough that the consumer copies out while the producer is still copying in.
const FRAGMENT: usize = 16 << 10;
const CACHE_LINE: usize = 64;

#[repr(C, align(64))]
struct Slot {
    /// The fragment's number from 1 in the high half, and its length in the low half.
    header: AtomicU64,
    inline: UnsafeCell<[u8; INLINE]>,
}

/// How far the consumer has got. Two lines apart from the rest, as processors fetch them in pairs.
#[repr(C, align(128))]
struct Freed {
    slots: AtomicU64,
    bulk: AtomicU64,
}

#[repr(C, align(4096))]
pub(super) struct Ring {
    bulk: UnsafeCell<[u8; BULK]>,
    slots: [Slot; SLOTS as usize],
    freed: Freed,
}

// SAFETY: it is made of atomics and cells of bytes, and zero means that nothing was sent yet.
unsafe impl Shareable for Ring {}

/// Totals that only grow.
#[derive(Clone, Copy, Default)]
struct Position {
    slots: u64,
    bulk: u64,
}

impl Position {
    fn next_number(self) -> u32 {
        (self.slots + 1) as u32
    }

    /// Where a fragment's bytes start in the running total. One never wraps round the bulk area.
    fn bulk_start(self, len: usize) -> u64 {
        if self.bulk as usize % BULK + len > BULK {
            self.bulk.next_multiple_of(BULK as u64)
        } else {
            self.bulk
        }
    }

    #[inline]
    fn after(self, len: usize) -> Self {
        let bulk = match len {
            0..=INLINE => self.bulk,
            _ => self.bulk_start(len) + len.next_multiple_of(CACHE_LINE) as u64,
        };
        Self { slots: self.slots + 1, bulk }
    }
}

impl Ring {
    #[inline]
    fn slot(&self, at: Position) -> &Slot {
        &self.slots[(at.slots % SLOTS) as usize]
    }

    /// The `len` bytes of the fragment at a position.
    #[inline]
    fn bytes(&self, at: Position, len: usize) -> *mut u8 {
        if len <= INLINE {
            return self.slot(at).inline.get().cast();
        }
        let offset = at.bulk_start(len) as usize % BULK;
        self.bulk.get().cast::<u8>().wrapping_add(offset)
    }
}

pub(super) struct Producer {
    ring: Shared<Ring>,
    at: Position,
    /// Read again only when the ring looks full, since reading it takes the consumer's line away.
    freed: Position,
}

impl Producer {
    pub fn new(ring: Shared<Ring>) -> Self {
        Self { ring, at: Position::default(), freed: Position::default() }
    }

    /// Copies in one fragment of `data`, and returns its length: 0 if the ring is full.
    #[inline]
    pub fn push(&mut self, data: &[u8]) -> usize {
        let len = data.len().min(FRAGMENT);
        let next = self.at.after(len);
        if !self.has_room_until(next) {
            self.freed = Position {
                slots: self.ring.freed.slots.load(Acquire),
                bulk: self.ring.freed.bulk.load(Acquire),
            };
            if !self.has_room_until(next) {
                return 0;
            }
        }
        // SAFETY: `bytes` gives `len` bytes inside the ring. The consumer has released them, and
        // does not read them again until it sees the header below.
        unsafe { copy_nonoverlapping(data.as_ptr(), self.ring.bytes(self.at, len), len) };
        let header = u64::from(self.at.next_number()) << 32 | len as u64;
        self.ring.slot(self.at).header.store(header, Release);
        self.at = next;
        len
    }

    #[inline]
    fn has_room_until(&self, next: Position) -> bool {
        next.slots - self.freed.slots <= SLOTS && next.bulk - self.freed.bulk <= BULK as u64
    }
}

pub(super) struct Consumer {
    ring: Shared<Ring>,
    at: Position,
    /// How much of the current fragment has been copied out.
    taken: usize,
}

impl Consumer {
    pub fn new(ring: Shared<Ring>) -> Self {
        Self { ring, at: Position::default(), taken: 0 }
    }

    /// Copies out up to one fragment, and returns how much: 0 if the ring is empty.
    #[inline]
    pub fn pop(&mut self, buffer: &mut [u8]) -> usize {
        let header = self.ring.slot(self.at).header.load(Acquire);
        if (header >> 32) as u32 != self.at.next_number() {
            return 0;
        }
        let len = (header as u32 as usize).min(FRAGMENT);
        let count = buffer.len().min(len - self.taken);
        let unread = self.ring.bytes(self.at, len).wrapping_add(self.taken);
        // SAFETY: the header says that the fragment is written, and the producer leaves it alone
        // until it is released below. `count` fits both the fragment and the buffer.
        unsafe { copy_nonoverlapping(unread, buffer.as_mut_ptr(), count) };
        self.taken += count;
        if self.taken == len {
            self.taken = 0;
            self.at = self.at.after(len);
            self.ring.freed.bulk.store(self.at.bulk, Release);
            self.ring.freed.slots.store(self.at.slots, Release);
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::payload::{Key, check, fill};
    use crate::transport::shm::Segment;

    fn ring() -> (Producer, Consumer) {
        let segment = Segment::<Ring>::map(&tempfile::tempfile().unwrap(), 1).unwrap();
        (Producer::new(segment.channel(0, 0)), Consumer::new(segment.channel(0, 0)))
    }

    #[test]
    fn a_full_ring_refuses_more_until_a_fragment_is_taken() {
        for (len, fits) in [(8, SLOTS as usize), (FRAGMENT, BULK / FRAGMENT)] {
            let (mut producer, mut consumer) = ring();
            let mut data = vec![1; len];
            let accepted = (0..10_000).take_while(|_| producer.push(&data) > 0).count();
            assert_eq!(accepted, fits);
            assert_eq!(consumer.pop(&mut data), len);
            assert_eq!(producer.push(&data), len);
        }
    }

    #[test]
    fn bytes_arrive_in_order_whatever_the_two_sides_cut_them_into() {
        let (mut producer, mut consumer) = ring();
        let key = Key::new(1, 0, 0);
        let (mut sent, mut received) = (vec![0; 8 << 20], vec![0; 8 << 20]);
        fill(&mut sent, key);
        let in_cuts =
            |total: usize, cuts: &[usize], step: &mut dyn FnMut(usize, usize) -> usize| {
                let (mut done, mut cuts) = (0, cuts.iter().cycle());
                while done < total {
                    done += step(done, total.min(done + cuts.next().unwrap()));
                }
            };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let cuts = [1, 56, 57, 5000, 40_000, 3];
                in_cuts(sent.len(), &cuts, &mut |from, to| producer.push(&sent[from..to]));
            });
            let cuts = [7, 100_000, 64, 999];
            in_cuts(received.len(), &cuts, &mut |from, to| consumer.pop(&mut received[from..to]));
        });
        assert!(check(&received, key).is_ok());
    }
}
