//! Whether the process is collecting, as the host and the process's own trigger decide.

use std::sync::{Mutex, MutexGuard};

use cuhost_wire::{Region, message};

use crate::lock_or_give_up;
use crate::session::Session;

/// Its lock also serialises the calls that enable, disable and flush CUPTI.
pub struct Window(Mutex<State>);

pub struct State {
    pub open: bool,
    /// The host's last command that was followed.
    serial: u32,
}

impl Window {
    pub fn new(region: &Region) -> Self {
        let commands = region.commands();
        Self(Mutex::new(State { open: commands.window_open, serial: commands.window_serial }))
    }
}

/// Takes the window's lock, and follows the host's latest command.
pub fn lock(session: &Session) -> Option<MutexGuard<'_, State>> {
    let mut state = lock_or_give_up(&session.window.0)?;
    let commands = session.region.commands();
    if std::mem::replace(&mut state.serial, commands.window_serial) != commands.window_serial {
        state.change(session, commands.window_open, false);
    }
    Some(state)
}

/// Opens or closes the window before the app's call returns, so that its next launch is on the right side.
pub fn trigger(session: &Session, open: bool) {
    if let Some(mut state) = lock(session)
        && (!open || session.region.triggers_armed())
    {
        state.change(session, open, true);
    }
}

impl State {
    fn change(&mut self, session: &Session, open: bool, triggered: bool) {
        let changes = std::mem::replace(&mut self.open, open) != open;
        let tracer = session.tracer.get().filter(|_| changes);
        if let Some(tracer) = tracer.filter(|_| !open) {
            tracer.stop();
        }
        session.report(|_| Some(message::Window { open: open.into(), triggered: triggered.into() }));
        if let Some(tracer) = tracer.filter(|_| open) {
            tracer.start();
        }
    }
}
