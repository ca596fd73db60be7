//! Steady traffic one way, on any number of streams, for as long as it is wanted.
//!
//! The streams only count bytes. A rate is the difference between two readings of all the counts,
//! so parallel streams add up over a window that they share.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::data::Buffer;
use crate::data::payload::{self, Key, POISON};
use crate::error::Doing;
use crate::transport::Link;
use crate::{Error, Result, affinity};

/// Seconds since the flow began, and the bytes moved by then.
pub type Tick = (f64, u64);

const TICK: Duration = Duration::from_millis(20);
/// Ticks that nobody collects are dropped beyond this, which keeps memory flat.
const MOST_TICKS: usize = 1 << 16;

/// How much more a receiver takes for its check: little, so that a crawling link gets there too.
const LAST_STRETCH: usize = 32 << 10;

#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicU64);

struct State {
    began: Instant,
    moved: Vec<Counter>,
    ticks: Mutex<Vec<Tick>>,
    failure: Mutex<Option<Error>>,
    /// Asks receivers to check their data and end.
    finishing: AtomicBool,
    abandoned: AtomicBool,
}

pub struct Flow {
    state: Arc<State>,
    streams: Vec<JoinHandle<()>>,
}

struct Stream<L> {
    link: L,
    buffer: Buffer,
    index: usize,
    state: Arc<State>,
}

impl Flow {
    /// Starts a thread for each link, which sends or receives its whole buffer again and again.
    pub fn start<L: Link>(streams: Vec<(L, Buffer, Option<usize>)>, sending: bool) -> Result<Self> {
        let mut flow = Self {
            state: Arc::new(State {
                began: Instant::now(),
                moved: streams.iter().map(|_| Counter::default()).collect(),
                ticks: Mutex::default(),
                failure: Mutex::default(),
                finishing: AtomicBool::new(false),
                abandoned: AtomicBool::new(false),
            }),
            streams: Vec::new(),
        };
        for (index, (link, buffer, cpu)) in streams.into_iter().enumerate() {
            let mut stream = Stream { link, buffer, index, state: Arc::clone(&flow.state) };
            // The agent finds these threads by name, to see how busy they are.
            let thread = std::thread::Builder::new().name("netbench-flow".into());
            let work = move || {
                let run = if sending { Stream::send } else { Stream::receive };
                if let Err(error) = affinity::pin(cpu).and_then(|()| run(&mut stream)) {
                    stream.state.failure.lock().expect("no holder panics").get_or_insert(error);
                }
            };
            flow.streams.push(thread.spawn(work).doing("start a thread")?);
        }
        if !sending {
            let state = Arc::clone(&flow.state);
            std::thread::Builder::new()
                .spawn(move || state.keep_ticks())
                .doing("start a thread")?;
        }
        Ok(flow)
    }

    pub fn now(&self) -> Result<Tick> {
        match self.state.failure.lock().expect("no holder panics").take() {
            Some(error) => Err(error),
            None => Ok(self.state.now()),
        }
    }

    /// A receiver's readings since the last call, one about every 20 ms.
    pub fn take_ticks(&self) -> Vec<Tick> {
        std::mem::take(&mut self.state.ticks.lock().expect("no holder panics"))
    }

    /// Has each stream of a receiver take a little more, and check it. The sender must still run.
    pub fn check(&self, timeout: Duration) -> Result<()> {
        self.state.finishing.store(true, Relaxed);
        let (mut moved, mut deadline) = (0, Instant::now() + timeout);
        while !self.streams.iter().all(JoinHandle::is_finished) {
            let (_, now_moved) = self.now()?;
            if now_moved > moved {
                (moved, deadline) = (now_moved, Instant::now() + timeout);
            } else if Instant::now() > deadline {
                return Err(Error::Stalled(timeout));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        self.now().map(drop)
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        self.state.abandoned.store(true, Relaxed);
        self.state.finishing.store(true, Relaxed);
        for thread in self.streams.drain(..) {
            let _ = thread.join();
        }
    }
}

impl State {
    fn now(&self) -> Tick {
        loop {
            let before = Instant::now();
            let moved = self.moved.iter().map(|counter| counter.0.load(Relaxed)).sum();
            // If this thread was interrupted here, the count and the time do not belong together.
            if before.elapsed() < Duration::from_micros(200) {
                return ((before - self.began).as_secs_f64(), moved);
            }
        }
    }

    fn keep_ticks(&self) {
        while !self.abandoned.load(Relaxed) {
            std::thread::sleep(TICK);
            let mut ticks = self.ticks.lock().expect("no holder panics");
            if ticks.len() < MOST_TICKS {
                ticks.push(self.now());
            }
        }
    }
}

impl<L: Link> Stream<L> {
    fn key(&self) -> Key {
        Key::new(0, 0, self.index)
    }

    fn send(&mut self) -> Result<()> {
        let key = self.key();
        payload::fill(&mut self.buffer, key);
        let mut at = 0;
        while !self.state.abandoned.load(Relaxed) {
            at = self.advance(at..self.buffer.len(), true)? % self.buffer.len();
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<()> {
        let mut at = 0;
        while !self.state.finishing.load(Relaxed) {
            at = self.advance(at..self.buffer.len(), false)? % self.buffer.len();
        }
        // A byte lost or repeated at any time shifts this last stretch, too.
        let end = self.buffer.len().min(at + LAST_STRETCH);
        self.buffer[at..end].fill(POISON);
        while at < end {
            if self.state.abandoned.load(Relaxed) {
                return Ok(());
            }
            at = self.advance(at..end, false)?;
        }
        payload::check(&self.buffer[..end], self.key())
    }

    /// Moves some of `range`, and returns where it got to. It never spins, so that the thread's
    /// processor time is all real work.
    fn advance(&mut self, range: Range<usize>, sending: bool) -> Result<usize> {
        let count = if sending {
            self.link.try_send(&self.buffer[range.clone()])?
        } else {
            self.link.try_recv(&mut self.buffer[range.clone()])?
        };
        self.state.moved[self.index].0.fetch_add(count as u64, Relaxed);
        if count == 0 {
            let link = Some(&self.link);
            L::sleep(link.filter(|_| !sending), link.filter(|_| sending), Duration::ZERO)?;
        }
        Ok(range.start + count)
    }
}
