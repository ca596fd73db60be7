//! A lock-free ring with one producer and one consumer.
//!
//! Each fragment takes a slot of one cache line, whose header is written last. A small fragment
//! lies in the slot, so that it costs the consumer one cache miss; a larger one lies in the bulk
//! area, which both sides walk in the same order.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::cells::{
    AtomicU64, BULK, Byte, CACHE_LINE, FIRST_FRAGMENT, FRAGMENT, INLINE, SLOTS, copy_in, copy_out,
};
use super::{Shareable, Shared};

#[repr(C, align(64))]
pub(super) struct Slot {
    /// The fragment's number from 1 in the high half, and its length in the low half.
    pub header: AtomicU64,
    pub inline: [Byte; INLINE],
}

/// How far the consumer has got. Two lines apart from the rest, as processors fetch them in pairs.
#[repr(C, align(128))]
pub(super) struct Freed {
    pub slots: AtomicU64,
    pub bulk: AtomicU64,
}

#[repr(C, align(4096))]
pub(super) struct Ring {
    pub bulk: [Byte; BULK],
    pub slots: [Slot; SLOTS as usize],
    pub freed: Freed,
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
    fn bytes(&self, at: Position, len: usize) -> &[Byte] {
        if len <= INLINE {
            return &self.slot(at).inline[..len];
        }
        &self.bulk[at.bulk_start(len) as usize % BULK..][..len]
    }
}

pub(super) struct Producer {
    ring: Shared<Ring>,
    at: Position,
    /// Read again only when the ring looks full, since reading it takes the consumer's line away.
    freed: Position,
    /// Whether the consumer has earlier bytes to work on, of this message or of one before it.
    in_a_stream: bool,
    in_a_message: bool,
}

impl Producer {
    /// # Safety
    /// A ring may only ever have one producer.
    pub unsafe fn new(ring: Shared<Ring>) -> Self {
        Self {
            ring,
            at: Position::default(),
            freed: Position::default(),
            in_a_stream: false,
            in_a_message: false,
        }
    }

    /// Copies in one fragment of `data`, and returns its length: 0 if the ring is full.
    #[inline]
    pub fn push(&mut self, data: &[u8]) -> usize {
        let len = data.len().min(if self.in_a_stream { FRAGMENT } else { FIRST_FRAGMENT });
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
        // SAFETY: the consumer has released these bytes, and does not read them again until it
        // sees the header below.
        unsafe { copy_in(self.ring.bytes(self.at, len), data, self.in_a_stream) };
        let header = u64::from(self.at.next_number()) << 32 | len as u64;
        self.ring.slot(self.at).header.store(header, Release);
        (self.at, self.in_a_stream, self.in_a_message) = (next, true, len < data.len());
        len
    }

    /// Something has come back, so the consumer may be waiting for the next message.
    #[inline]
    pub fn note_answer(&mut self) {
        self.in_a_stream = self.in_a_message;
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
    /// # Safety
    /// A ring may only ever have one consumer.
    pub unsafe fn new(ring: Shared<Ring>) -> Self {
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
        let unread = &self.ring.bytes(self.at, len)[self.taken..][..count];
        // SAFETY: the header says that the fragment is written, and the producer leaves it alone
        // until it is released below.
        unsafe { copy_out(unread, buffer) };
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
