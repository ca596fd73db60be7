//! Steady traffic one way, on any number of streams, for as long as it is wanted.
//!
//! The streams only count bytes. A rate is the difference between two readings of all the counts,
//! so parallel streams add up over a window that they share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::data::payload::Key;
use crate::error::IoContext;
use crate::transport::Pump;
use crate::{Error, Result, affinity};

/// Seconds since the flow began, and the bytes moved by then.
pub type Tick = (f64, u64);

const TICK: Duration = Duration::from_millis(20);
/// Ticks that nobody collects are dropped beyond this, which keeps memory flat.
const MOST_TICKS: usize = 1 << 16;
const EVERY_STREAM: usize = usize::MAX;
const NO_STREAM: usize = usize::MAX - 1;

#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicU64);

struct State {
    began: Instant,
    moved: Vec<Counter>,
    ticks: Mutex<Vec<Tick>>,
    failure: Mutex<Option<Error>>,
    /// The one stream that may send, or [`EVERY_STREAM`], or [`NO_STREAM`].
    turn: AtomicUsize,
    /// Asks receivers to check their data and end.
    finishing: AtomicBool,
    abandoned: AtomicBool,
}

pub struct Flow {
    state: Arc<State>,
    streams: Vec<JoinHandle<()>>,
}

struct Stream {
    pump: Box<dyn Pump>,
    index: usize,
    state: Arc<State>,
}

impl Flow {
    /// Starts a thread for each pump, on its processor. A sender that is `held` awaits a turn.
    pub fn start(
        streams: Vec<(Box<dyn Pump>, Option<usize>)>,
        sending: bool,
        held: bool,
    ) -> Result<Self> {
        let mut flow = Self {
            state: Arc::new(State {
                began: Instant::now(),
                moved: streams.iter().map(|_| Counter::default()).collect(),
                ticks: Mutex::default(),
                failure: Mutex::default(),
                turn: AtomicUsize::new(if held { NO_STREAM } else { EVERY_STREAM }),
                finishing: AtomicBool::new(false),
                abandoned: AtomicBool::new(false),
            }),
            streams: Vec::new(),
        };
        for (index, (pump, cpu)) in streams.into_iter().enumerate() {
            let mut stream = Stream { pump, index, state: Arc::clone(&flow.state) };
            // The agent finds these threads by name, to see how busy they are.
            let thread = std::thread::Builder::new().name("netbench-flow".into());
            let work = move || {
                let run = if sending { Stream::send } else { Stream::receive };
                if let Err(error) = affinity::pin(cpu).and_then(|()| run(&mut stream)) {
                    stream.state.failure.lock().expect("no holder panics").get_or_insert(error);
                }
            };
            flow.streams.push(thread.spawn(work).context("start a thread")?);
        }
        if !sending {
            let state = Arc::clone(&flow.state);
            std::thread::Builder::new()
                .spawn(move || state.keep_ticks())
                .context("start a thread")?;
        }
        Ok(flow)
    }

    pub fn now(&self) -> Result<Tick> {
        match self.state.failure.lock().expect("no holder panics").take() {
            Some(error) => Err(error),
            None => Ok(self.state.now()),
        }
    }

    /// The bytes that each stream has moved.
    pub fn by_stream(&self) -> Vec<u64> {
        self.state.moved.iter().map(|counter| counter.0.load(Relaxed)).collect()
    }

    /// Has one stream of a sender go on alone, or with `None`, all of them again.
    pub fn give_turn(&self, stream: Option<usize>) {
        self.state.turn.store(stream.unwrap_or(EVERY_STREAM), Relaxed);
        let woken = self.streams.iter().enumerate().filter(|&(n, _)| stream.is_none_or(|s| s == n));
        woken.for_each(|(_, thread)| thread.thread().unpark());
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
        self.give_turn(None);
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

impl Stream {
    fn key(&self) -> Key {
        Key::new(0, 0, self.index)
    }

    fn count(&self, bytes: usize) -> usize {
        self.state.moved[self.index].0.fetch_add(bytes as u64, Relaxed);
        bytes
    }

    fn send(&mut self) -> Result<()> {
        self.pump.fill(self.key());
        while !self.state.abandoned.load(Relaxed) {
            if ![EVERY_STREAM, self.index].contains(&self.state.turn.load(Relaxed)) {
                self.pump.flush();
                std::thread::park();
                continue;
            }
            self.pump.send().map(|bytes| self.count(bytes))?;
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<()> {
        while !self.state.finishing.load(Relaxed) {
            self.pump.receive().map(|bytes| self.count(bytes))?;
        }
        let (awaited, mut arrived) = (self.pump.poison()?, 0);
        while arrived < awaited {
            if self.state.abandoned.load(Relaxed) {
                return Ok(());
            }
            arrived += self.pump.receive().map(|bytes| self.count(bytes))?;
        }
        self.pump.check(self.key())
    }
}
