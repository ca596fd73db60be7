//! Steady traffic in one direction: one buffer, sent again and again.

use crate::Result;
use crate::data::payload::Key;

/// One end of the traffic. It sleeps where it would wait, so its processor time is all real work.
pub trait Pump: Send {
    /// Writes a sender's payload, before the first send.
    fn fill(&mut self, key: Key);

    /// Sends some more, and returns how many bytes.
    fn send(&mut self) -> Result<usize>;

    /// Before a pause, lets go of any bytes that were waiting for more.
    fn flush(&mut self) {}

    fn receive(&mut self) -> Result<usize>;

    /// Poisons a place where bytes will arrive, and returns after how many more it is filled.
    fn poison(&mut self) -> Result<usize>;

    fn check(&self, key: Key) -> Result<()>;
}
