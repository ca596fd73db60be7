//! Communication patterns: which rank sends what, and what each must receive. Each pattern is
//! written once and runs on every transport.

mod collective;
mod copy;
mod fetch;
mod pair;

use serde::Deserialize;

use crate::data::{Dtype, Region};
use crate::transport::rdma::FetchKind;
use crate::transport::{Collective, Communicator, RankInfo, peers_for};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    Pingpong,
    Stream,
    Bidir,
    /// Many pairs of ranks stream at once, as in `osu_mbw_mr`.
    Msgrate,
    Read,
    ReadLatency,
    Atomic,
    AtomicLatency,
    /// One rank copies from its source to its own sink.
    Copy,
    #[serde(untagged)]
    Collective(Collective),
}

/// The properties of a workload that decide how it is timed.
#[derive(Clone, Copy)]
pub struct Timing {
    /// One iteration counts as two operations in a ping-pong, and as one for each pair in a stream.
    pub operations_per_iteration: u32,
    /// The message size must be a multiple of this.
    pub granularity: usize,
    /// Whether messages overlap in time, so that only long batches can be timed meaningfully.
    pub pipelined: bool,
    /// Whether a sender could start before the receiver has started its clock.
    pub sender_runs_ahead: bool,
    /// Whether ranks run without waiting for each other, so that any of them may finish last.
    pub ranks_drift_apart: bool,
    /// Whether the two ranks run different numbers of iterations, each to suit the speed of its
    /// incoming direction.
    pub paced_per_rank: bool,
}

/// How many iterations ranks 0 and 1 run in a span. Higher ranks run as many as rank 1.
pub type Iterations = [u64; 2];

/// One rank's part in a pattern.
pub trait Workload: Send {
    fn timing(&self) -> Timing;

    /// Returns the data that this rank sends in one round. All ranks use the same `seed`.
    fn inputs(&self, bytes: usize, seed: u64) -> Vec<Region>;

    /// Returns the data that this rank's sink must hold after the round, in order of position.
    fn outputs(&self, bytes: usize, seed: u64) -> Vec<Region>;

    /// Prepares for a span with the given iteration counts.
    fn begin(&mut self, _iterations: Iterations) {}

    fn run(&mut self, comm: &mut dyn Communicator, bytes: usize, iterations: u64) -> Result<()>;

    /// Finishes a span by sending whatever the peer is still waiting for.
    fn end(&mut self, _comm: &mut dyn Communicator, _bytes: usize) -> Result<()> {
        Ok(())
    }
}

impl Pattern {
    /// Returns the ranks to which a native transport needs a channel for this pattern.
    pub fn peers(self, rank_info: RankInfo) -> Vec<usize> {
        match self {
            Self::Collective(collective) => peers_for(rank_info, collective.peers(rank_info)),
            _ => peers_for(rank_info, vec![pair::partner(rank_info)]),
        }
    }

    /// Returns the kind of remote memory access that the pattern needs besides RDMA writes, if any.
    pub fn fetch(self) -> Option<FetchKind> {
        match self {
            Self::Read | Self::ReadLatency => Some(FetchKind::Read),
            Self::Atomic | Self::AtomicLatency => Some(FetchKind::Add),
            _ => None,
        }
    }

    /// Returns this rank's part in the pattern, or an error if the number of ranks does not suit
    /// it.
    pub fn workload(self, comm: &dyn Communicator, dtype: Dtype) -> Result<Box<dyn Workload>> {
        let rank_info @ RankInfo { rank, ranks } = comm.rank_info();
        let rank_count_is_valid = match self {
            Self::Copy => ranks == 1,
            Self::Collective(_) => ranks >= 2,
            Self::Msgrate => ranks >= 2 && ranks.is_multiple_of(2),
            _ => ranks == 2,
        };
        if !rank_count_is_valid {
            return Err(Error::Invalid(format!("{self:?} cannot run on {ranks} ranks")));
        }
        let fetch_loop = |kind, pipelined| Box::new(fetch::FetchLoop::new(rank, kind, pipelined));
        Ok(match self {
            Self::Pingpong => Box::new(pair::Pingpong { rank }),
            Self::Stream | Self::Msgrate => Box::new(pair::Stream(rank_info)),
            Self::Bidir => Box::new(pair::Bidir::new(rank, comm.directions_are_independent())),
            Self::Copy => Box::new(copy::CopyLoop),
            Self::Read => fetch_loop(FetchKind::Read, true),
            Self::ReadLatency => fetch_loop(FetchKind::Read, false),
            Self::Atomic => fetch_loop(FetchKind::Add, true),
            Self::AtomicLatency => fetch_loop(FetchKind::Add, false),
            Self::Collective(kind) => Box::new(collective::CollectiveLoop {
                kind,
                rank_info,
                dtype,
                scatters_sum_to_start: comm.scatters_sum_to_start(),
            }),
        })
    }
}
