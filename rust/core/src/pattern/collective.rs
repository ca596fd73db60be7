use super::{Shape, Workload};
use crate::Result;
use crate::data::Dtype;
use crate::data::payload::{self, Key};
use crate::data::terms::Terms;
use crate::transport::Collective::{
    self, Allgather, Allreduce, Alltoall, Broadcast, Reducescatter,
};
use crate::transport::{Communicator, RankInfo};

/// One collective, back to back.
pub(super) struct CollectiveLoop {
    pub kind: Collective,
    pub rank_info: RankInfo,
    pub dtype: Dtype,
}

impl CollectiveLoop {
    fn terms(&self, seed: u64) -> Terms {
        Terms::new(seed, self.rank_info.ranks, self.dtype)
    }
}

impl Workload for CollectiveLoop {
    fn shape(&self) -> Shape {
        let pieces = match self.kind {
            Allreduce | Broadcast => 1,
            Allgather | Reducescatter | Alltoall => self.rank_info.ranks,
        };
        Shape {
            operations_per_call: 1,
            granularity: pieces * self.dtype.size(),
            pipelined: self.kind == Broadcast,
            sender_runs_ahead: self.kind == Broadcast,
            paced_per_rank: false,
        }
    }

    fn fill(&self, source: &mut [u8], seed: u64) {
        let RankInfo { rank, ranks } = self.rank_info;
        match self.kind {
            Allreduce | Reducescatter => self.terms(seed).fill(source, rank),
            Broadcast => payload::fill(source, Key::new(seed, rank, 0)),
            Allgather | Alltoall => {
                for (index, piece) in source.chunks_mut(source.len() / ranks).enumerate() {
                    payload::fill(piece, Key::new(seed, rank, index));
                }
            }
        }
    }

    fn check(&self, sink: &[u8], seed: u64) -> Result<()> {
        let RankInfo { rank, ranks } = self.rank_info;
        let piece = sink.len() / ranks;
        match self.kind {
            Allreduce => self.terms(seed).check(sink, 0),
            Reducescatter => self.terms(seed).check(&sink[rank * piece..][..piece], rank * piece),
            Broadcast if rank == 0 => Ok(()),
            Broadcast => payload::check(sink, Key::new(seed, 0, 0)),
            Allgather | Alltoall => {
                sink.chunks(piece).enumerate().try_for_each(|(sender, piece)| {
                    let index = if self.kind == Allgather { sender } else { rank };
                    payload::check(piece, Key::new(seed, sender, index))
                })
            }
        }
    }

    fn run(&mut self, comm: &mut dyn Communicator, bytes: usize, calls: u64) -> Result<()> {
        (0..calls).try_for_each(|_| comm.collective(self.kind, bytes, self.dtype))
    }
}
