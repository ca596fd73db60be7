//! Collectives around a ring. They are pipelined: a rank passes bytes on as soon as it has them.

use std::ops::Range;

use super::links::Links;
use crate::Result;
use crate::data::Dtype;
use crate::transport::wait::Waiter;
use crate::transport::{Link, Place};

pub(super) fn left(place: Place) -> usize {
    (place.rank + place.ranks - 1) % place.ranks
}

pub(super) fn right(place: Place) -> usize {
    (place.rank + 1) % place.ranks
}

/// At step `s` a rank sends chunk `first - s`, and receives the chunk that it sends next.
struct Tour {
    first: usize,
    steps: usize,
    /// Over this many steps, the rank adds its own terms to what arrives.
    summing_steps: usize,
    dtype: Dtype,
}

/// A position in a tour.
#[derive(Default)]
struct Cursor {
    step: usize,
    bytes: usize,
}

impl Cursor {
    fn end_step_at(&mut self, len: usize) -> bool {
        let ended = self.bytes == len;
        if ended {
            self.step += 1;
            self.bytes = 0;
        }
        ended
    }
}

pub(super) fn allreduce<L: Link>(
    links: &mut Links<L>,
    source: &[u8],
    sink: &mut [u8],
    dtype: Dtype,
) -> Result<()> {
    let Place { rank, ranks } = links.place;
    if ranks == 2 && L::ADDS_ARE_CHEAP {
        // Swapping whole buffers moves as many bytes as the ring, and nothing waits for a sum.
        let swap = Tour { first: rank, steps: 1, summing_steps: 1, dtype };
        return swap.run(links, source, sink, |_| 0..source.len());
    }
    let tour = Tour { first: rank, steps: 2 * (ranks - 1), summing_steps: ranks - 1, dtype };
    let block = L::SEGMENT * ranks;
    for (source, sink) in source.chunks(block).zip(sink.chunks_mut(block)) {
        let elements = source.len() / dtype.size();
        let boundary = |chunk: usize| chunk * elements / ranks * dtype.size();
        tour.run(links, source, sink, |chunk| boundary(chunk)..boundary(chunk + 1))?;
    }
    Ok(())
}

pub(super) fn reducescatter<L: Link>(
    links: &mut Links<L>,
    source: &[u8],
    sink: &mut [u8],
    dtype: Dtype,
) -> Result<()> {
    let steps = links.place.ranks - 1;
    let tour = Tour { first: left(links.place), steps, summing_steps: steps, dtype };
    tour.run_on_pieces(links, source, sink)
}

pub(super) fn allgather<L: Link>(
    links: &mut Links<L>,
    source: &[u8],
    sink: &mut [u8],
) -> Result<()> {
    let Place { rank, ranks } = links.place;
    let tour = Tour { first: rank, steps: ranks - 1, summing_steps: 0, dtype: Dtype::Float32 };
    tour.run_on_pieces(links, source, sink)?;
    let piece = source.len() / ranks;
    let own = rank * piece..(rank + 1) * piece;
    sink[own.clone()].copy_from_slice(&source[own]);
    Ok(())
}

pub(super) fn broadcast<L: Link>(
    links: &mut Links<L>,
    source: &[u8],
    sink: &mut [u8],
) -> Result<()> {
    let (from, to) = (left(links.place), right(links.place));
    if links.place.rank == 0 {
        return links.send(to, source);
    }
    if to == 0 {
        return links.recv(from, sink);
    }
    let mut waiter = Waiter::new(links.patience);
    let (mut sent, mut received) = (0, 0);
    while sent < sink.len() {
        let before = sent + received;
        let limit = sink.len().min(received + L::SEGMENT);
        if received < limit {
            received += links.to(from).try_recv(&mut sink[received..limit])?;
        }
        if sent < received {
            sent += links.to(to).try_send(&sink[sent..received])?;
        }
        let waited_for = ((received < limit).then_some(from), (sent < received).then_some(to));
        links.pause_unless(sent + received > before, &mut waiter, waited_for)?;
    }
    Ok(())
}

impl Tour {
    /// Runs on each rank's piece of the buffer, a segment at a time.
    fn run_on_pieces<L: Link>(
        &self,
        links: &mut Links<L>,
        source: &[u8],
        sink: &mut [u8],
    ) -> Result<()> {
        let piece = source.len() / links.place.ranks;
        for start in (0..piece).step_by(L::SEGMENT) {
            let end = piece.min(start + L::SEGMENT);
            self.run(links, source, sink, |chunk| chunk * piece + start..chunk * piece + end)?;
        }
        Ok(())
    }

    fn run<L: Link>(
        &self,
        links: &mut Links<L>,
        source: &[u8],
        sink: &mut [u8],
        chunk: impl Fn(usize) -> Range<usize>,
    ) -> Result<()> {
        let (from, to, ranks) = (left(links.place), right(links.place), links.place.ranks);
        let sent_at = |step: usize| chunk((self.first + 2 * ranks - step) % ranks);
        let (mut sent, mut received) = (Cursor::default(), Cursor::default());
        // How much of the chunk being received is ready to pass on.
        let mut ready = 0;
        let mut waiter = Waiter::new(links.patience);
        while sent.step < self.steps || received.step < self.steps {
            let mut moved = false;
            let mut waited_for = (None, None);
            if sent.step < self.steps {
                let range = sent_at(sent.step);
                let data = match sent.step {
                    0 => &source[range.clone()],
                    step if step <= received.step => &sink[range.clone()],
                    step if step == received.step + 1 => &sink[range.clone()][..ready],
                    _ => &[],
                };
                if sent.bytes < data.len() {
                    let count = links.to(to).try_send(&data[sent.bytes..])?;
                    sent.bytes += count;
                    moved |= count > 0;
                    waited_for.1 = Some(to);
                }
                moved |= sent.end_step_at(range.len());
            }
            if received.step < self.steps {
                let range = sent_at(received.step + 1);
                let (terms, total) = (&source[range.clone()], &mut sink[range]);
                let summing = received.step < self.summing_steps;
                let most = if summing { L::SUM_PIECE } else { L::SEGMENT };
                let room = received.bytes..total.len().min(received.bytes + most);
                if !room.is_empty() {
                    let count = links.to(from).try_recv(&mut total[room])?;
                    received.bytes += count;
                    moved |= count > 0;
                    waited_for.0 = Some(from);
                }
                let whole = received.bytes - received.bytes % self.dtype.size();
                if summing && whole > ready {
                    self.dtype.add(&mut total[ready..whole], &terms[ready..whole]);
                }
                ready = whole;
                if received.end_step_at(total.len()) {
                    ready = 0;
                    moved = true;
                }
            }
            links.pause_unless(moved, &mut waiter, waited_for)?;
        }
        Ok(())
    }
}
