//! Whether the process is collecting, as the host and the process's own trigger decide.

use std::sync::{Mutex, MutexGuard};

use cuhost_wire::{Region, message};

use crate::session::{self, Session};
use crate::{cuda, guarded, lock_or_give_up};

/// Its lock also serialises the calls that enable, disable and flush CUPTI.
pub struct Window(Mutex<State>);

pub struct State {
    pub open: bool,
    pub cuda: Cuda,
    /// The host's last command that was followed.
    serial: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cuda {
    NotStarted,
    /// The next window to open attaches CUPTI.
    Deferred,
    /// CUPTI is attached, or never will be.
    Settled,
}

impl Window {
    pub fn new(region: &Region) -> Self {
        let commands = region.commands();
        Self(Mutex::new(State {
            open: commands.window_open,
            cuda: Cuda::NotStarted,
            serial: commands.window_serial,
        }))
    }
}

/// Takes the window's lock, and follows the host's latest command.
pub fn lock(session: &'static Session) -> Option<MutexGuard<'static, State>> {
    let mut state = lock_or_give_up(&session.window.0)?;
    let commands = session.region.commands();
    if std::mem::replace(&mut state.serial, commands.window_serial) != commands.window_serial {
        state.change(session, commands.window_open, false);
    }
    Some(state)
}

/// Opens or closes the window before the app's call returns, so that its next launch is on the right side.
pub fn trigger(session: &'static Session, open: bool) {
    if let Some(mut state) = lock(session)
        && (!open || session.region.triggers_armed())
    {
        state.change(session, open, true);
    }
}

impl State {
    pub fn defer_attaching(&mut self) {
        /// Waits for an attach that is under way, and allows no other: the driver is about to shut down.
        extern "C" fn at_exit() {
            guarded(|| {
                lock_or_give_up(&session::existing()?.window.0)
                    .map(|mut state| state.cuda = Cuda::Settled)
            });
        }
        self.cuda = Cuda::Deferred;
        // SAFETY: the handler is a function of a library that is never unloaded.
        unsafe { libc::atexit(at_exit) };
    }

    fn change(&mut self, session: &'static Session, open: bool, triggered: bool) {
        let changes = std::mem::replace(&mut self.open, open) != open;
        if open && self.cuda == Cuda::Deferred {
            self.cuda = Cuda::Settled;
            cuda::attach(session, true);
        }
        let report = || {
            session.report(|_| {
                Some(message::Window {
                    open: open.into(),
                    triggered: triggered.into(),
                })
            })
        };
        // A trigger's message opens the host's window, so it precedes all work. An answer says that the change is made.
        let announces = open && triggered;
        if announces {
            report();
        }
        match session.tracer.get().filter(|_| changes) {
            Some(tracer) if open => tracer.start(),
            Some(tracer) => tracer.stop(),
            None => {}
        }
        if !announces {
            report();
        }
    }
}
