//! The thread that reads every process, keeps the windows, and feeds the sink.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use cuhost_events::id::MAX_PROCESSES;
use cuhost_events::kinds::app_exit;
use cuhost_wire::{Connection, Hello};
use tokio::sync::oneshot;

use crate::Sink;
use crate::control::{Action, Answer};
use crate::hardware::Hardware;
use crate::lanes;
use crate::launcher::Ending;
use crate::output::Output;
use crate::peer::{Admitted, Peer};
use crate::plan::Plan;
use crate::process::Run;
use crate::status::Status;
use crate::windows::{Phase, Windows};

const MILLISECOND: u64 = 1_000_000;

/// Nothing signals new events, so the thread polls: at once after this many bytes, soon after fewer, later after none.
const BACKLOG_BYTES: usize = 256 << 10;
const BUSY_POLL: Duration = Duration::from_millis(2);
const IDLE_POLL: Duration = Duration::from_millis(10);

/// How often ended processes are looked for, and counts are written.
const UPKEEP_NS: u64 = 100 * MILLISECOND;
/// How long a closing window waits for work that is still on the GPU.
const WORK_PATIENCE_NS: u64 = 1000 * MILLISECOND;
/// How long a process gets to carry out a command.
const ANSWER_PATIENCE_NS: u64 = 5000 * MILLISECOND;
/// How long a process that outlives the app gets to flush.
const LINGER_PATIENCE_NS: u64 = 1000 * MILLISECOND;

/// How many ended processes are remembered, in case they come back after `exec`.
const MAX_DEPARTED: usize = 1024;

pub enum Command {
    Join(Connection, Hello),
    Notice(String),
    Control(Action, oneshot::Sender<Answer>),
    Finish(Ending),
}

/// A request of `cuhost ctl`.
struct Request {
    action: Action,
    reply: oneshot::Sender<Answer>,
    began: Option<u64>,
}

struct Ingest<'a> {
    run: Run<'a>,
    peers: Vec<Peer>,
    departed: VecDeque<Status>,
    requests: VecDeque<Request>,
    joined: u64,
    left_alone: u64,
    saw_cuda: bool,
    last_upkeep: u64,
    last_flush: u64,
}

/// Runs until [`Command::Finish`], or until the sender is dropped. `origin` is `CLOCK_MONOTONIC` at timestamp 0.
pub fn run(
    plan: &Plan,
    hardware: Hardware,
    origin: u64,
    commands: Receiver<Command>,
    sink: &mut (dyn Sink + Send),
) {
    let hardware = Mutex::new(hardware);
    let mut out = Output::new(sink, origin, plan.watermark_lag().as_nanos() as u64);
    out.read_clock();
    let windows = Windows::new(plan, &mut out);
    let mut ingest = Ingest {
        run: Run {
            plan,
            windows,
            hardware: &hardware,
            out,
        },
        peers: Vec::new(),
        departed: VecDeque::new(),
        requests: VecDeque::new(),
        joined: 0,
        left_alone: 0,
        saw_cuda: false,
        last_upkeep: 0,
        last_flush: 0,
    };
    loop {
        let pause = ingest.step();
        let command = match commands.recv_timeout(pause) {
            Ok(command) => command,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        for command in std::iter::once(command).chain(commands.try_iter()) {
            ingest.run.out.read_clock();
            match command {
                Command::Join(connection, hello) => ingest.admit(connection, hello),
                Command::Notice(text) => ingest.run.out.notice(None, &text),
                Command::Control(action, reply) => ingest.requests.push_back(Request {
                    action,
                    reply,
                    began: None,
                }),
                Command::Finish(ending) => return ingest.finish(ending),
            }
        }
    }
}

fn is_same_process(one: &Hello, other: &Hello) -> bool {
    (one.pid, one.start_ticks, &one.host) == (other.pid, other.start_ticks, &other.host)
}

impl Ingest<'_> {
    /// Does all that is due, and says how long to wait before the next time.
    fn step(&mut self) -> Duration {
        let now = self.run.out.read_clock();
        let bytes = self.poll();
        if now - self.last_upkeep >= UPKEEP_NS {
            self.upkeep();
        }
        self.run.windows.follow_timers(&mut self.run.out);
        self.peers
            .iter_mut()
            .for_each(|peer| peer.command(&self.run));
        if self.run.windows.phase() == Phase::Closing {
            self.close_window();
        }
        self.serve_request();
        self.run.out.send_if_due();
        match bytes {
            BACKLOG_BYTES.. => Duration::ZERO,
            0 if self.requests.is_empty() && self.run.windows.phase() != Phase::Closing => {
                IDLE_POLL
            }
            _ => BUSY_POLL,
        }
    }

    fn poll(&mut self) -> usize {
        lanes::poll(&mut self.peers, &mut self.run)
    }

    fn upkeep(&mut self) {
        self.last_upkeep = self.run.out.now();
        self.remove(Peer::has_ended, false);
        self.run
            .hardware()
            .add_samples(self.run.plan, &self.run.windows, &mut self.run.out);
        self.peers
            .iter_mut()
            .for_each(|peer| peer.process.add_anomalies(&mut self.run.out));
    }

    fn remove(&mut self, leaves: impl Fn(&Peer) -> bool, still_running: bool) {
        for peer in self.peers.extract_if(.., |peer| leaves(peer)) {
            self.saw_cuda |= peer.process.status.uses_cuda();
            self.departed.truncate(MAX_DEPARTED - 1);
            self.departed
                .push_front(peer.leave(still_running, &mut self.run));
        }
    }

    fn admit(&mut self, connection: Connection, hello: Hello) {
        if self.run.plan.leaves_alone(&hello) {
            self.left_alone += 1;
            return;
        }
        self.remove(
            |peer| is_same_process(&peer.process.status.hello, &hello),
            false,
        );
        let admitted = match self.joined + 1 {
            MAX_PROCESSES.. => Err(std::io::Error::other(format!(
                "a run holds at most {MAX_PROCESSES} processes"
            ))),
            _ => Admitted::welcome(connection, &self.run),
        };
        match admitted {
            Ok(admitted) => {
                let place = self
                    .departed
                    .iter()
                    .position(|status| is_same_process(&status.hello, &hello));
                let earlier = place.and_then(|place| self.departed.remove(place));
                self.joined += u64::from(earlier.is_none());
                let id = earlier.as_ref().map_or(self.joined, |earlier| earlier.id);
                let status = Status::joined(id, hello, earlier, &mut self.run);
                self.peers.push(Peer::new(admitted, status, &self.run));
            }
            Err(cause) => self.run.out.notice(
                None,
                &format!("process {} is not traced: {cause}", hello.pid),
            ),
        }
    }

    fn all_answered(&self) -> bool {
        self.peers.iter().all(Peer::has_answered)
    }

    /// Ends the window once every process has stopped and its work has come, or patience runs out.
    fn close_window(&mut self) {
        let (now, closed_at) = (self.run.out.now(), self.run.windows.closed_at());
        let waited = now.saturating_sub(closed_at);
        if !self.all_answered() && waited < ANSWER_PATIENCE_NS {
            return;
        }
        if self.peers.iter().any(Peer::awaits_work) && waited < WORK_PATIENCE_NS {
            if now - self.last_flush >= IDLE_POLL.as_nanos() as u64 {
                self.last_flush = now;
                self.peers
                    .iter_mut()
                    .filter(|peer| peer.awaits_work())
                    .for_each(Peer::request_flush);
            }
            return;
        }
        self.run.hardware().catch_up();
        self.upkeep();
        for peer in &mut self.peers {
            if !peer.has_answered() {
                let text = "the process did not answer as the window closed, so its last work is missing there";
                peer.process.status.notice(text, &mut self.run.out);
            }
            peer.process.settle(closed_at, &mut self.run);
        }
        self.run.windows.finish_closing(&mut self.run.out);
    }

    fn serve_request(&mut self) {
        let Some(mut request) = self.requests.pop_front() else {
            return;
        };
        match self.advance(&mut request) {
            Some(answer) => drop(request.reply.send(answer)),
            None => self.requests.push_front(request),
        }
    }

    /// Takes a request one step further, and gives its answer after the last.
    fn advance(&mut self, request: &mut Request) -> Option<Answer> {
        let Run { windows, out, .. } = &mut self.run;
        let now = out.now();
        let Some(began) = request.began else {
            match (&request.action, windows.phase()) {
                (_, Phase::Closing) => return None,
                (Action::Start, Phase::Open) => {
                    return Some(Err(format!("window {} is already open", windows.count())));
                }
                (Action::Start, Phase::Closed) => windows.open(now, out),
                (Action::Stop(_), Phase::Open) => windows.close(now),
                (Action::Stop(_), Phase::Closed) => return Some(Err("no window is open".into())),
                (Action::Report(_), Phase::Open) => {
                    self.peers.iter_mut().for_each(Peer::request_flush)
                }
                (Action::Report(_), Phase::Closed) => {}
            }
            request.began = Some(now);
            return None;
        };
        let is_waiting = match request.action {
            Action::Stop(_) => windows.phase() == Phase::Closing,
            _ => !self.all_answered() && now - began < ANSWER_PATIENCE_NS,
        };
        (!is_waiting).then(|| match &request.action {
            Action::Start => Ok(format!("window {} is open\n", self.run.windows.count())),
            Action::Stop(format) | Action::Report(format) => {
                self.upkeep();
                Ok(self.run.out.report(format))
            }
        })
    }

    fn finish(mut self, ending: Ending) {
        let ended = self.run.out.now();
        self.upkeep();
        self.peers.iter_mut().for_each(Peer::request_flush);
        while !self.peers.is_empty() {
            self.poll();
            self.upkeep();
            if self.all_answered() || self.run.out.read_clock() - ended >= LINGER_PATIENCE_NS {
                self.remove(|_| true, true);
            } else {
                std::thread::sleep(BUSY_POLL);
            }
        }
        self.run
            .hardware()
            .finish(self.run.plan, &self.run.windows, &mut self.run.out);
        self.run.windows.finish_closing(&mut self.run.out);
        if let Some(text) = self.explain_emptiness() {
            self.run.out.notice(None, &text);
        }
        let out = &mut self.run.out;
        if let Ending::App(exit) = ending {
            let mut row = out.row(app_exit::KIND);
            row.set(app_exit::TIME, ended)
                .set(app_exit::CODE, exit.code as u32);
            row.set_some(app_exit::SIGNAL, exit.signal.map(|signal| signal as u32));
        }
        let now = out.read_clock();
        out.send_up_to(now);
    }

    fn explain_emptiness(&self) -> Option<String> {
        if !self.saw_cuda && !self.departed.iter().any(Status::uses_cuda) {
            let seen = match (self.joined, self.left_alone) {
                (0, 0) => "no process used CUDA or NVTX".into(),
                (_, 0) => "NVTX was used, but no process started CUDA".into(),
                (_, count) => {
                    format!("no traced process started CUDA, and --leave-alone matched {count}")
                }
            };
            return Some(format!(
                "{seen}. The workers may have run elsewhere, as under Ray, in a service or on another machine: \
                 see `cuhost listen --help`"
            ));
        }
        let cause = match self.run.plan.options {
            crate::CaptureOptions {
                capture_range: Some(_),
                ..
            } => "no process reached the --capture-range",
            crate::CaptureOptions { delay: Some(_), .. } => "the run ended before the --delay did",
            _ => "`cuhost ctl start` was never run",
        };
        (self.run.windows.count() == 0).then(|| format!("nothing was collected, because {cause}"))
    }
}
