//! One stream of one rank, and the thread that drives it.

use std::sync::Barrier;
use std::time::Instant;

use super::schedule::Span;
use crate::data::Side;
use crate::data::payload::POISON;
use crate::pattern::Workload;
use crate::transport::Communicator;
use crate::{Result, affinity};

/// How much of each end of the sink is poisoned again after the lead-in has filled it.
const POISONED: usize = 64;

pub(super) struct Stream {
    pub comm: Box<dyn Communicator>,
    pub workload: Box<dyn Workload>,
    pub cpu: Option<usize>,
    /// The start of the last span, and the end of each of its batches.
    pub stamps: Vec<Instant>,
}

/// Runs `job` on all streams at once. The first runs on this thread, which is already pinned.
pub(super) fn on_each(
    streams: &mut [Stream],
    job: impl Fn(usize, &mut Stream) -> Result<()> + Sync,
) -> Result<()> {
    let (first, others) = streams.split_first_mut().expect("a session has a stream");
    std::thread::scope(|scope| {
        let job = &job;
        let start = |(index, stream): (usize, &'_ mut Stream)| {
            // The job runs even if pinning fails, because the other streams may be waiting for it.
            let pinned = affinity::pin(stream.cpu);
            job(index + 1, stream).and(pinned)
        };
        let threads: Vec<_> = (others.iter_mut().enumerate())
            .map(|stream| scope.spawn(move || start(stream)))
            .collect();
        let outcome = job(0, first);
        let joined = threads.into_iter().map(|thread| thread.join().expect("a stream panicked"));
        joined.fold(outcome, Result::and)
    })
}

impl Stream {
    /// Which half of a per-rank pair of values is this rank's.
    pub fn side(&self) -> usize {
        self.comm.rank_info().rank.min(1)
    }

    pub fn prepare(&mut self, bytes: usize, seed: u64) -> Result<()> {
        self.workload.fill(&mut self.comm.buffer(Side::Source)[..bytes], seed);
        self.comm.buffer(Side::Sink)[..bytes].fill(POISON);
        self.comm.upload(Side::Source, 0..bytes)?;
        self.comm.upload(Side::Sink, 0..bytes)
    }

    pub fn check(&mut self, bytes: usize, seed: u64) -> Result<()> {
        self.comm.download(bytes)?;
        self.workload.check(&self.comm.buffer(Side::Sink)[..bytes], seed)
    }

    /// Runs `span` after `lead_in`, starting together with the other ranks and streams.
    pub fn time(&mut self, lead_in: Option<Span>, span: Span, barrier: &Barrier) -> Result<()> {
        // Writing to the stamps now keeps page faults out of the span.
        self.stamps.resize(span.samples[self.side()] as usize + 1, Instant::now());
        let ready = self.get_ready(lead_in, span.bytes);
        barrier.wait();
        ready?;
        self.run(span, self.workload.shape().sender_runs_ahead)
    }

    fn get_ready(&mut self, lead_in: Option<Span>, bytes: usize) -> Result<()> {
        if let Some(lead_in) = lead_in {
            // Otherwise a rank that is still filling its buffers would leave the link idle.
            self.comm.allreduce_max([0; 2])?;
            self.run(lead_in, false)?;
        }
        for end in [0..bytes.min(POISONED), bytes.saturating_sub(POISONED)..bytes] {
            self.comm.buffer(Side::Sink)[end.clone()].fill(POISON);
            self.comm.upload(Side::Sink, end)?;
        }
        self.comm.allreduce_max([0; 2]).map(drop)
    }

    fn run(&mut self, span: Span, signal_start: bool) -> Result<()> {
        let side = self.side();
        let (comm, workload) = (&mut *self.comm, &mut *self.workload);
        workload.begin(span.calls());
        self.stamps[0] = Instant::now();
        if signal_start {
            // No byte is sent before the receiver's clock runs, so a rate cannot read too high.
            comm.allreduce_max([0; 2])?;
        }
        for stamp in &mut self.stamps[1..=span.samples[side] as usize] {
            workload.run(comm, span.bytes, span.batch[side])?;
            comm.complete()?;
            *stamp = Instant::now();
        }
        workload.end(comm, span.bytes)?;
        comm.complete()
    }
}
