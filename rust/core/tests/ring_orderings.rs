//! The shared-memory ring's own source, in miniature, under loom's model of weak memory.
//!
//! x86 hides a missing acquire or release, and so does qemu on x86. An Arm processor does not.
#![cfg(target_arch = "x86_64")]

#[path = "../src/transport/shm/ring.rs"]
#[expect(dead_code)]
mod ring;

use std::array::from_fn;
use std::sync::atomic::Ordering::{Acquire, Release};

use cells::{AtomicU64, Byte, Weakness};
use loom::thread;
use ring::{Consumer, Freed, Producer, Ring, Slot};

type Shared<T> = std::sync::Arc<T>;

/// # Safety
/// Nothing is mapped here, so it promises nothing.
#[allow(dead_code)]
unsafe trait Shareable {}

mod cells {
    use std::sync::atomic::Ordering::{self, Relaxed};

    pub const SLOTS: u64 = 3;
    pub const INLINE: usize = 1;
    pub const BULK: usize = 6;
    pub const FRAGMENT: usize = 3;
    pub const FIRST_FRAGMENT: usize = FRAGMENT;
    pub const CACHE_LINE: usize = 1;

    pub type Byte = loom::cell::Cell<u8>;

    pub unsafe fn copy_in(cells: &[Byte], data: &[u8], _in_a_stream: bool) {
        cells.iter().zip(data).for_each(|(cell, &byte)| cell.set(byte));
    }

    pub unsafe fn copy_out(cells: &[Byte], buffer: &mut [u8]) {
        cells.iter().zip(buffer).for_each(|(cell, byte)| *byte = cell.get());
    }

    /// An ordering that is ignored, to show that the model would notice its absence.
    pub type Weakness = Option<Ordering>;

    pub struct AtomicU64(loom::sync::atomic::AtomicU64, Weakness);

    impl AtomicU64 {
        pub fn zero(weakness: Weakness) -> Self {
            Self(0.into(), weakness)
        }

        pub fn load(&self, order: Ordering) -> u64 {
            self.0.load(self.weakened(order))
        }

        pub fn store(&self, value: u64, order: Ordering) {
            self.0.store(value, self.weakened(order));
        }

        fn weakened(&self, order: Ordering) -> Ordering {
            if self.1 == Some(order) { Relaxed } else { order }
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Weaknesses {
    header: Weakness,
    freed_slots: Weakness,
    freed_bulk: Weakness,
}

fn empty_ring(weak: Weaknesses) -> Shared<Ring> {
    let byte = |_| Byte::new(0);
    #[expect(clippy::arc_with_non_send_sync, reason = "loom's threads all run on one")]
    Shared::new(Ring {
        bulk: from_fn(byte),
        slots: from_fn(|_| Slot { header: AtomicU64::zero(weak.header), inline: from_fn(byte) }),
        freed: Freed {
            slots: AtomicU64::zero(weak.freed_slots),
            bulk: AtomicU64::zero(weak.freed_bulk),
        },
    })
}

/// Sends fragments of these lengths, and receives them in pieces of at most `piece` bytes.
fn check(fragments: &'static [usize], piece: usize, weak: Weaknesses) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let sent: Vec<u8> = (1..=fragments.iter().sum::<usize>() as u8).collect();
        let ring = empty_ring(weak);
        // SAFETY: the ring is new.
        let ends = unsafe { (Producer::new(ring.clone()), Consumer::new(ring)) };
        let (mut producer, mut consumer) = ends;
        let mut unsent = sent.clone();
        thread::spawn(move || {
            for &len in fragments {
                while producer.push(&unsent[..len]) == 0 {
                    thread::yield_now();
                }
                unsent.drain(..len);
            }
        });
        let (mut received, mut buffer) = (Vec::<u8>::new(), vec![0; piece]);
        while received.len() < sent.len() {
            match consumer.pop(&mut buffer) {
                0 => thread::yield_now(),
                count => received.extend(&buffer[..count]),
            }
        }
        assert_eq!(received, sent);
    });
}

const REUSES_A_SLOT: &[usize] = &[1, 1, 1, 1];
const REUSES_THE_BULK_AREA: &[usize] = &[3, 3, 2];

#[test]
fn a_slot_is_reused_only_once_it_has_been_read() {
    check(REUSES_A_SLOT, 3, Weaknesses::default());
}

#[test]
fn the_bulk_area_is_reused_only_once_it_has_been_read() {
    check(REUSES_THE_BULK_AREA, 3, Weaknesses::default());
}

#[test]
fn a_fragment_skips_the_end_of_the_bulk_area_and_is_read_in_pieces() {
    check(&[2, 1, 3, 3], 2, Weaknesses::default());
}

#[test]
fn every_acquire_and_release_is_needed() {
    for order in [Some(Acquire), Some(Release)] {
        for (fragments, weak) in [
            (REUSES_A_SLOT, Weaknesses { header: order, ..Default::default() }),
            (REUSES_A_SLOT, Weaknesses { freed_slots: order, ..Default::default() }),
            (REUSES_THE_BULK_AREA, Weaknesses { freed_bulk: order, ..Default::default() }),
        ] {
            let panic = std::panic::catch_unwind(|| check(fragments, 3, weak)).unwrap_err();
            assert!(panic.downcast_ref::<String>().unwrap().contains("Causality violation"));
        }
    }
}
