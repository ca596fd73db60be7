//! Who sends what, and what should have arrived. Each pattern is written once, for every transport.

mod collective;
mod pair;

use serde::Deserialize;

use crate::data::Dtype;
use crate::transport::{Collective, Communicator, RankInfo};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pattern {
    Pingpong,
    Stream,
    Bidir,
    #[serde(untagged)]
    Collective(Collective),
}

/// What the timing engine has to know about a workload.
#[derive(Clone, Copy)]
pub struct Shape {
    /// A ping-pong's round trip counts as two operations.
    pub operations_per_call: u32,
    /// A size has to be a multiple of this.
    pub granularity: usize,
    /// Messages overlap, so that only long batches say anything about them.
    pub pipelined: bool,
    /// A sender need not wait for its receiver, and so could begin before the receiver's clock.
    pub sender_runs_ahead: bool,
    /// Each of two ranks receives as many messages as its own direction can carry.
    pub paced_per_rank: bool,
}

/// How many calls each of ranks 0 and 1 makes in a span. Further ranks make as many as they do.
pub type Calls = [u64; 2];

/// One rank's part in a pattern.
pub trait Workload: Send {
    fn shape(&self) -> Shape;

    /// Writes the source for one round, in which every rank has the same `seed`.
    fn fill(&self, source: &mut [u8], seed: u64);

    fn check(&self, sink: &[u8], seed: u64) -> Result<()>;

    fn begin(&mut self, _calls: Calls) {}

    fn run(&mut self, comm: &mut dyn Communicator, bytes: usize, calls: u64) -> Result<()>;

    /// Sends whatever the peer still waits for.
    fn end(&mut self, _comm: &mut dyn Communicator, _bytes: usize) -> Result<()> {
        Ok(())
    }
}

impl Pattern {
    pub fn collective(self) -> Option<Collective> {
        match self {
            Self::Collective(collective) => Some(collective),
            _ => None,
        }
    }

    pub fn workload(self, comm: &dyn Communicator, dtype: Dtype) -> Result<Box<dyn Workload>> {
        let rank_info @ RankInfo { rank, ranks } = comm.rank_info();
        if ranks < 2 || (ranks > 2 && self.collective().is_none()) {
            return Err(Error::Invalid(format!("{self:?} cannot run on {ranks} ranks")));
        }
        Ok(match self {
            Self::Pingpong => Box::new(pair::Pingpong { rank }),
            Self::Stream => Box::new(pair::Stream { rank }),
            Self::Bidir => Box::new(pair::Bidir::new(rank, comm.directions_are_independent())),
            Self::Collective(kind) => {
                Box::new(collective::CollectiveLoop { kind, rank_info, dtype })
            }
        })
    }
}
