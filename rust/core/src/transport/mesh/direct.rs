//! Allreduce between two ranks that can reach each other's memory.
//!
//! Each sums one half and writes it to both sinks while it is still in the cache, and so fetches
//! half as much from memory as it would by swapping whole buffers.

use super::channels::Channels;
use super::loan::Loan;
use crate::Result;
use crate::data::Dtype;
use crate::transport::Channel;

/// Below this size the buffers stay in the caches, and the extra calls cost more than they save.
const SMALLEST: usize = 512 << 10;
const ADDRESS: usize = size_of::<usize>();

pub(super) fn suits<C: Channel>(channels: &mut Channels<C>, bytes: usize) -> bool {
    let rank_info = channels.rank_info;
    rank_info.ranks == 2
        && bytes >= SMALLEST
        && channels.to(1 - rank_info.rank).peer_memory().is_some()
}

pub(super) fn allreduce<C: Channel>(
    channels: &mut Channels<C>,
    Loan { source, sink, scratch }: Loan,
    dtype: Dtype,
) -> Result<()> {
    let (rank, peer) = (channels.rank_info.rank, 1 - channels.rank_info.rank);
    let (own, theirs) = scratch[..4 * ADDRESS].split_at_mut(2 * ADDRESS);
    let addresses = [source.as_ptr().expose_provenance(), sink.as_mut_ptr().expose_provenance()];
    own.copy_from_slice(addresses.map(usize::to_ne_bytes).as_flattened());
    channels.exchange(peer, own, peer, theirs)?;
    let address = |index: usize| usize::from_ne_bytes(theirs.as_chunks().0[index]);

    let middle = source.len() / dtype.size() / 2 * dtype.size();
    let half = if rank == 0 { 0..middle } else { middle..source.len() };
    let memory = channels.to(peer).peer_memory().expect("`suits` was asked");
    for start in half.clone().step_by(C::SUM_PIECE) {
        let piece = start..half.end.min(start + C::SUM_PIECE);
        let total = &mut sink[piece.clone()];
        memory.read(address(0) + start, total)?;
        dtype.add(total, &source[piece]);
        // SAFETY: the peer's sink is lent until the exchange below, and it leaves this half alone.
        unsafe { memory.write(total, address(1) + start) }?;
    }
    channels.exchange(peer, own, peer, theirs)
}
