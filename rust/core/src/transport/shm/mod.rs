//! Copy-in, copy-out through a ring each way in memory that the ranks share.

mod ring;
mod segment;

use std::fs::File;
use std::time::Duration;

pub(crate) use segment::{Segment, Shareable, Shared};

use super::wait::yield_or_nap;
use super::{Link, Place};
use crate::Result;
use ring::{Consumer, Producer, Ring};

pub struct ShmLink {
    outgoing: Producer,
    incoming: Consumer,
}

/// Links to `peers` through `file`, which every rank has open and which starts empty.
pub fn connect(file: &File, place: Place, peers: &[usize]) -> Result<Vec<(usize, ShmLink)>> {
    let segment = Segment::<Ring>::map(file, place.ranks)?;
    let link = |peer| ShmLink {
        outgoing: Producer::new(segment.channel(place.rank, peer)),
        incoming: Consumer::new(segment.channel(peer, place.rank)),
    };
    Ok(peers.iter().map(|&peer| (peer, link(peer))).collect())
}

impl Link for ShmLink {
    const SPINS: u32 = 10_000;
    const SEGMENT: usize = 128 << 10;

    #[inline]
    fn try_send(&mut self, data: &[u8]) -> Result<usize> {
        Ok(self.outgoing.push(data))
    }

    #[inline]
    fn try_recv(&mut self, buffer: &mut [u8]) -> Result<usize> {
        Ok(self.incoming.pop(buffer))
    }

    fn sleep(_: Option<&Self>, _: Option<&Self>, idle: Duration) -> Result<()> {
        yield_or_nap(idle);
        Ok(())
    }
}
