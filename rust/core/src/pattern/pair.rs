//! Patterns between ranks 0 and 1.

use super::{Calls, Shape, Workload};
use crate::Result;
use crate::data::payload::{self, Key};
use crate::transport::Communicator;

const STREAMING: Shape = Shape {
    operations_per_call: 1,
    granularity: 1,
    pipelined: true,
    sender_runs_ahead: true,
    paced_per_rank: false,
};

fn message_from(rank: usize, seed: u64) -> Key {
    Key::new(seed, rank, 0)
}

/// Rank 0 sends a message, and rank 1 answers with one as large.
pub(super) struct Pingpong {
    pub rank: usize,
}

impl Workload for Pingpong {
    fn shape(&self) -> Shape {
        Shape { operations_per_call: 2, pipelined: false, sender_runs_ahead: false, ..STREAMING }
    }

    fn fill(&self, source: &mut [u8], seed: u64) {
        payload::fill(source, message_from(self.rank, seed));
    }

    fn check(&self, sink: &[u8], seed: u64) -> Result<()> {
        payload::check(sink, message_from(1 - self.rank, seed))
    }

    fn run(&mut self, comm: &mut dyn Communicator, bytes: usize, calls: u64) -> Result<()> {
        for _ in 0..calls {
            if self.rank == 0 {
                comm.send(1, bytes)?;
                comm.recv(1, bytes)?;
            } else {
                comm.recv(0, bytes)?;
                comm.send(0, bytes)?;
            }
        }
        Ok(())
    }
}

/// Rank 0 sends to rank 1 without waiting for answers.
pub(super) struct Stream {
    pub rank: usize,
}

impl Workload for Stream {
    fn shape(&self) -> Shape {
        STREAMING
    }

    fn fill(&self, source: &mut [u8], seed: u64) {
        if self.rank == 0 {
            payload::fill(source, message_from(0, seed));
        }
    }

    fn check(&self, sink: &[u8], seed: u64) -> Result<()> {
        match self.rank {
            0 => Ok(()),
            _ => payload::check(sink, message_from(0, seed)),
        }
    }

    fn run(&mut self, comm: &mut dyn Communicator, bytes: usize, calls: u64) -> Result<()> {
        match self.rank {
            0 => comm.window(1, bytes, 0, calls),
            _ => comm.window(0, bytes, calls, 0),
        }
    }
}

/// Both ranks stream to each other. A call is one message received.
pub(super) struct Bidir {
    rank: usize,
    independent: bool,
    unsent: u64,
}

impl Bidir {
    pub fn new(rank: usize, independent: bool) -> Self {
        Self { rank, independent, unsent: 0 }
    }
}

impl Workload for Bidir {
    fn shape(&self) -> Shape {
        Shape { paced_per_rank: self.independent, ..STREAMING }
    }

    fn fill(&self, source: &mut [u8], seed: u64) {
        payload::fill(source, message_from(self.rank, seed));
    }

    fn check(&self, sink: &[u8], seed: u64) -> Result<()> {
        payload::check(sink, message_from(1 - self.rank, seed))
    }

    fn begin(&mut self, calls: Calls) {
        self.unsent = calls[1 - self.rank];
    }

    fn run(&mut self, comm: &mut dyn Communicator, bytes: usize, calls: u64) -> Result<()> {
        comm.duplex(1 - self.rank, bytes, calls, &mut self.unsent)
    }

    fn end(&mut self, comm: &mut dyn Communicator, bytes: usize) -> Result<()> {
        comm.window(1 - self.rank, bytes, 0, std::mem::take(&mut self.unsent))
    }
}
