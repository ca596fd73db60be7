//! Allreduce by recursive doubling: log2(n) exchanges of the whole buffer.
//!
//! Ranks beyond the largest power of two hand their terms to a proxy, and get the result back.

use super::channels::Channels;
use crate::Result;
use crate::transport::{Channel, Place};

fn power_of_two(place: Place) -> usize {
    1 << place.ranks.ilog2()
}

/// This rank's proxy, or the rank that it stands in for.
fn paired_rank(place: Place) -> Option<usize> {
    Some(place.rank ^ power_of_two(place)).filter(|&other| other < place.ranks)
}

fn exchange_partners(place: Place) -> impl Iterator<Item = usize> {
    let takes_part = place.rank < power_of_two(place);
    let steps = if takes_part { place.ranks.ilog2() } else { 0 };
    (0..steps).map(move |step| place.rank ^ (1 << step))
}

pub(super) fn partners(place: Place) -> impl Iterator<Item = usize> {
    exchange_partners(place).chain(paired_rank(place))
}

#[inline]
pub(super) fn allreduce<C: Channel>(
    channels: &mut Channels<C>,
    source: &[u8],
    sink: &mut [u8],
    scratch: &mut [u8],
    combine: impl Fn(&mut [u8], &[u8]),
) -> Result<()> {
    let place = channels.place;
    let paired = paired_rank(place);
    // The first terms to arrive go straight into the sink, which saves copying the source there.
    let mut sink_holds_total = false;
    if let Some(other) = paired {
        if other < place.rank {
            channels.send(other, source)?;
            return channels.recv(other, sink);
        }
        channels.recv(other, sink)?;
        combine(sink, source);
        sink_holds_total = true;
    }
    for partner in exchange_partners(place) {
        if sink_holds_total {
            channels.exchange(partner, sink, partner, scratch)?;
            combine(sink, scratch);
        } else {
            channels.exchange(partner, source, partner, sink)?;
            combine(sink, source);
            sink_holds_total = true;
        }
    }
    paired.map_or(Ok(()), |other| channels.send(other, sink))
}
