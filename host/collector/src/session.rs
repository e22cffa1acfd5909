//! This process's link to the host. A forked child drops its parent's, and makes its own when it has something to say.

use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use cuhost_wire::message::{Message, NotCollected, Notice};
use cuhost_wire::{Config, Connection, Lost, Region, SOCKET_VARIABLE, Writer};
use wildmatch::WildMatch;

use crate::cuda::Tracer;
use crate::window::Window;
use crate::{guarded, identity, lock, nvtx, thread, wait_for};

/// It lives as long as the process, since exit handlers and other threads may still use it.
pub struct Session {
    pub config: Config,
    pub region: Arc<Region>,
    pub pid: u32,
    pub window: Window,
    pub nvtx: nvtx::Settings,
    /// Empty until CUDA starts. A child forked after that cannot use CUDA, and never gets one.
    pub tracer: OnceLock<Tracer>,
    status: Mutex<Writer>,
    connection: Connection,
    /// Tells the socket from whatever takes its number, should the app close it.
    socket_inode: Option<(u64, u64)>,
    host_is_gone: AtomicBool,
}

const UNTRIED: u8 = 0;
const JOINING: u8 = 1;
const SETTLED: u8 = 2;

static SESSION: AtomicPtr<Session> = AtomicPtr::new(ptr::null_mut());
static PROGRESS: AtomicU8 = AtomicU8::new(UNTRIED);

/// The session, if this process has joined.
#[inline]
pub fn existing() -> Option<&'static Session> {
    // SAFETY: the pointer is null, or a leaked box.
    unsafe { SESSION.load(Acquire).as_ref() }
}

/// The session, joining first if this process has not tried to.
pub fn current() -> Option<&'static Session> {
    if PROGRESS
        .compare_exchange(UNTRIED, JOINING, Acquire, Acquire)
        .is_ok()
    {
        // SAFETY: errno is the calling thread's own, and the app must find it unchanged.
        let errno = unsafe { &mut *libc::__errno_location() };
        let saved = *errno;
        guarded(join);
        PROGRESS.store(SETTLED, Release);
        *errno = saved;
    }
    wait_for(Duration::from_secs(30), || {
        (PROGRESS.load(Acquire) == SETTLED).then_some(())
    })?;
    existing()
}

fn join() -> Option<()> {
    static PREPARED: AtomicBool = AtomicBool::new(false);
    let socket = std::env::var_os(SOCKET_VARIABLE)?;
    if !PREPARED.swap(true, Relaxed) {
        std::panic::set_hook(Box::new(|_| {}));
        // SAFETY: the handlers are functions of a library that is never unloaded.
        unsafe {
            libc::pthread_atfork(
                Some(nvtx::lock_for_fork),
                Some(nvtx::unlock_after_fork),
                Some(start_child),
            )
        };
    }
    let hello = identity::hello();
    let (connection, config, region) = Connection::join(&socket, &hello).ok()?;
    let region = Arc::new(region);
    let session = Box::leak(Box::new(Session {
        pid: hello.pid,
        window: Window::new(&region),
        nvtx: nvtx::Settings::new(&config),
        tracer: OnceLock::new(),
        status: Mutex::new(Writer::for_status(region.clone())),
        socket_inode: inode(&connection),
        host_is_gone: AtomicBool::new(false),
        config,
        region,
        connection,
    }));
    nvtx::resend_category_names(session);
    SESSION.store(session, Release);
    Some(())
}

extern "C" fn start_child() {
    nvtx::unlock_after_fork();
    if let Some(parent) = existing().filter(|session| session.owns_socket()) {
        // SAFETY: the descriptor is the parent session's, which this process never uses again.
        unsafe { libc::close(parent.connection.as_raw_fd()) };
    }
    SESSION.store(ptr::null_mut(), Release);
    PROGRESS.store(UNTRIED, Release);
    thread::forget_parent();
}

fn inode(connection: &Connection) -> Option<(u64, u64)> {
    rustix::fs::fstat(connection)
        .ok()
        .map(|stat| (stat.st_dev, stat.st_ino))
}

impl Session {
    fn owns_socket(&self) -> bool {
        inode(&self.connection) == self.socket_inode
    }

    pub fn host_pid(&self) -> u32 {
        self.connection.peer_pid()
    }

    /// Whether the host has ended, or let go of this process. It makes system calls until it has.
    pub fn host_is_gone(&self) -> bool {
        let has_ended = || {
            let host = rustix::process::Pid::from_raw(self.host_pid() as i32);
            host.is_some_and(|host| rustix::process::test_kill_process(host).is_err())
        };
        if !self.host_is_gone.load(Relaxed)
            && if self.owns_socket() {
                self.connection.is_closed()
            } else {
                has_ended()
            }
        {
            self.host_is_gone.store(true, Relaxed);
        }
        self.host_is_gone.load(Relaxed)
    }

    /// Sends a message about the process as a whole.
    pub fn report<M: Message>(&self, message: impl FnOnce(&mut Writer) -> Option<M>) {
        let writer = &mut *lock(&self.status);
        if message(writer)
            .and_then(|message| writer.send(&message, &[]))
            .is_none()
        {
            self.region.count_lost(Lost::Other, 1);
        }
    }

    pub fn notice(&self, text: &str) {
        self.report(|writer| {
            Some(Notice {
                text: writer.text(text.as_bytes())?,
            })
        });
    }

    pub fn not_collected(&self, reason: &str) {
        self.report(|writer| {
            Some(NotCollected {
                reason: writer.text(reason.as_bytes())?,
            })
        });
    }
}

/// A test of function names against any of `globs`.
pub fn matcher(globs: &[String]) -> impl Fn(&str) -> bool + use<> {
    let globs: Vec<_> = globs.iter().map(|glob| WildMatch::new(glob)).collect();
    move |name| globs.iter().any(|glob| glob.matches(name))
}
