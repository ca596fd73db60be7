//! Steady traffic in one direction: one buffer, sent again and again.

use std::time::Duration;

use super::Buffered;
use crate::Result;
use crate::data::Buffer;
use crate::data::payload::{self, Key, POISON};

/// How much more a receiver takes for its check: little, so that a crawling link gets there too.
const CHECKED_BYTES: usize = 32 << 10;

/// Once `awaited` more bytes have arrived, the buffer's first `checked` must be as they were sent.
pub struct CheckRange {
    pub awaited: usize,
    pub checked: usize,
}

/// One end of the traffic. It sleeps where it would wait, so its processor time is all real work.
pub trait Pump: Send {
    /// Writes a sender's payload, before the first send.
    fn fill(&mut self, key: Key);

    /// Sends some more, and returns how many bytes.
    fn send(&mut self) -> Result<usize>;

    fn receive(&mut self) -> Result<usize>;

    /// Poisons the place where the next bytes will arrive.
    fn poison(&mut self) -> Result<CheckRange>;

    /// Checks the first `len` bytes that a receiver holds.
    fn check(&self, len: usize, key: Key) -> Result<()>;
}

pub struct ChannelPump<C> {
    channel: C,
    buffer: Buffer,
    at: usize,
    end: usize,
}

impl<C: Buffered> ChannelPump<C> {
    pub fn boxed(channel: C, buffer: Buffer) -> Box<dyn Pump> {
        Box::new(Self { channel, at: 0, end: buffer.len(), buffer })
    }

    fn advance(&mut self, count: usize, sending: bool) -> Result<usize> {
        self.at = (self.at + count) % self.buffer.len();
        if count == 0 {
            let channel = Some(&self.channel);
            C::sleep(channel.filter(|_| !sending), channel.filter(|_| sending), Duration::ZERO)?;
        }
        Ok(count)
    }
}

impl<C: Buffered> Pump for ChannelPump<C> {
    fn fill(&mut self, key: Key) {
        payload::fill(&mut self.buffer, key);
    }

    fn send(&mut self) -> Result<usize> {
        // SAFETY: the channel is `Buffered`.
        let count = unsafe { self.channel.try_send(&self.buffer[self.at..]) }?;
        self.advance(count, true)
    }

    fn receive(&mut self) -> Result<usize> {
        // SAFETY: the channel is `Buffered`.
        let count = unsafe { self.channel.try_recv(&mut self.buffer[self.at..self.end]) }?;
        self.advance(count, false)
    }

    fn poison(&mut self) -> Result<CheckRange> {
        // A byte lost or repeated at any time shifts this last stretch, too.
        self.end = self.end.min(self.at + CHECKED_BYTES);
        self.buffer[self.at..self.end].fill(POISON);
        Ok(CheckRange { awaited: self.end - self.at, checked: self.end })
    }

    fn check(&self, len: usize, key: Key) -> Result<()> {
        payload::check(&self.buffer[..len], key)
    }
}
