//! A communicator made of byte pipes: the native transports' messages and collectives.

mod channels;
mod doubling;
mod ring;

use std::collections::BTreeSet;

use super::wait::Waiter;
use super::{Channel, Collective, Communicator, RankInfo, WaitPolicy};
use crate::Result;
use crate::data::{Buffer, Buffers, Dtype, Side};
use channels::Channels;

/// Up to this size an allreduce is bound by latency, and takes the fewest steps instead of the
/// fewest bytes.
pub(super) const SMALL_ALLREDUCE: usize = 16 << 10;

pub struct Mesh<C> {
    channels: Channels<C>,
    buffers: Buffers,
    scratch: Buffer,
    /// How much of a message `duplex` had sent when it last returned.
    partly_sent: usize,
}

/// The ranks that `rank_info` needs a channel to. Connecting all pairs would not scale.
pub fn peers_for(rank_info: RankInfo, collective: Option<Collective>) -> Vec<usize> {
    let mut peers: BTreeSet<usize> = doubling::partners(rank_info).collect();
    match collective {
        Some(Collective::Alltoall) => peers.extend(0..rank_info.ranks),
        _ => peers.extend([ring::left(rank_info), ring::right(rank_info)]),
    }
    peers.remove(&rank_info.rank);
    peers.into_iter().collect()
}

impl<C: Channel> Mesh<C> {
    pub fn new(
        rank_info: RankInfo,
        channels: impl IntoIterator<Item = (usize, C)>,
        buffers: Buffers,
        wait_policy: WaitPolicy,
    ) -> Result<Self> {
        Ok(Self {
            channels: Channels::new(rank_info, channels, wait_policy),
            buffers,
            scratch: Buffer::new(SMALL_ALLREDUCE)?,
            partly_sent: 0,
        })
    }

    pub(super) fn channel(&mut self, peer: usize) -> &mut C {
        self.channels.to(peer)
    }

    fn alltoall(&mut self, bytes: usize) -> Result<()> {
        let RankInfo { rank, ranks } = self.channels.rank_info;
        let Buffers { source, sink } = &mut self.buffers;
        let piece = |index: usize| index * (bytes / ranks)..(index + 1) * (bytes / ranks);
        sink[piece(rank)].copy_from_slice(&source[piece(rank)]);
        for distance in 1..ranks {
            let (to, from) = ((rank + distance) % ranks, (rank + ranks - distance) % ranks);
            let (data, buffer) = (&source[piece(to)], &mut sink[piece(from)]);
            self.channels.exchange(to, data, from, buffer)?;
        }
        Ok(())
    }
}

impl<C: Channel> Communicator for Mesh<C> {
    fn rank_info(&self) -> RankInfo {
        self.channels.rank_info
    }

    fn buffer(&mut self, side: Side) -> &mut [u8] {
        self.buffers.get(side)
    }

    fn send(&mut self, peer: usize, bytes: usize) -> Result<()> {
        self.channels.send(peer, &self.buffers.source[..bytes])
    }

    fn recv(&mut self, peer: usize, bytes: usize) -> Result<()> {
        self.channels.recv(peer, &mut self.buffers.sink[..bytes])
    }

    fn window(&mut self, peer: usize, bytes: usize, incoming: u64, outgoing: u64) -> Result<()> {
        let mut unsent = outgoing;
        self.duplex(peer, bytes, incoming, &mut unsent)?;
        for _ in 0..unsent {
            let rest = std::mem::take(&mut self.partly_sent)..bytes;
            self.channels.send(peer, &self.buffers.source[rest])?;
        }
        Ok(())
    }

    fn duplex(&mut self, peer: usize, bytes: usize, incoming: u64, unsent: &mut u64) -> Result<()> {
        let source = &self.buffers.source[..bytes];
        let sink = &mut self.buffers.sink[..bytes];
        let mut waiter = Waiter::new(self.channels.wait_policy);
        let channel = self.channels.to(peer);
        for _ in 0..incoming {
            let mut received = 0;
            while received < bytes {
                let mut sent = 0;
                for _ in 0..C::SENDS_PER_TURN.min(*unsent) {
                    let count = channel.try_send(&source[self.partly_sent..])?;
                    (sent, self.partly_sent) = (sent + count, self.partly_sent + count);
                    if self.partly_sent < bytes {
                        break;
                    }
                    (self.partly_sent, *unsent) = (0, *unsent - 1);
                }
                let arrived = channel.try_recv(&mut sink[received..])?;
                received += arrived;
                if sent + arrived > 0 {
                    waiter.progressed();
                } else {
                    waiter.coalesce::<C>();
                    waiter.pause(Some(channel), (*unsent > 0).then_some(channel))?;
                }
            }
        }
        Ok(())
    }

    fn directions_are_independent(&self) -> bool {
        true
    }

    fn collective(&mut self, collective: Collective, bytes: usize, dtype: Dtype) -> Result<()> {
        let channels = &mut self.channels;
        let source = &self.buffers.source[..bytes];
        let sink = &mut self.buffers.sink[..bytes];
        match collective {
            Collective::Allreduce if bytes <= SMALL_ALLREDUCE => {
                let add = |total: &mut [u8], addend: &[u8]| dtype.add(total, addend);
                doubling::allreduce(channels, source, sink, &mut self.scratch[..bytes], add)
            }
            Collective::Allreduce => ring::allreduce(channels, source, sink, dtype),
            Collective::Allgather => ring::allgather(channels, source, sink),
            Collective::Reducescatter => ring::reducescatter(channels, source, sink, dtype),
            Collective::Broadcast => ring::broadcast(channels, source, sink),
            Collective::Alltoall => self.alltoall(bytes),
        }
    }

    fn allreduce_max(&mut self, values: [u64; 2]) -> Result<[u64; 2]> {
        // Big-endian bytes compare as the numbers do.
        let own = values.map(u64::to_be_bytes);
        let mut all = [[0; 8]; 2];
        let keep_larger = |total: &mut [u8], other: &[u8]| {
            let pairs = total.as_chunks_mut::<8>().0.iter_mut();
            for (total, other) in pairs.zip(other.as_chunks::<8>().0) {
                *total = (*total).max(*other);
            }
        };
        let (source, sink) = (own.as_flattened(), all.as_flattened_mut());
        doubling::allreduce(&mut self.channels, source, sink, &mut [0; 16], keep_larger)?;
        Ok(all.map(u64::from_be_bytes))
    }
}
