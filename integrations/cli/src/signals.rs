//! Removes temporary files when the process is told to stop.

use datafusion_pinot::staging;

use crate::Result;

/// What Ctrl-C does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CtrlC {
    /// The same as SIGTERM.
    EndsProcess,
    /// The shell listens for it.
    CancelsStatement,
}

/// Removes what killed runs have left in the temporary folder, and has a signal remove this run's files.
pub fn clean_up_on_signals(ctrl_c: CtrlC) -> Result<()> {
    staging::remove_abandoned(&std::env::temp_dir());
    // A thread of its own hears a signal however busy the others are.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let handler = runtime.block_on(async { system::handler(ctrl_c) })?;
    std::thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(handler))?;
    Ok(())
}

/// The process must then end.
pub fn clean_up() {
    for notice in staging::remove_before_exit() {
        crate::note(format_args!("notice: {notice}"));
    }
}

#[cfg(unix)]
#[allow(unsafe_code)]
mod system {
    use std::io;

    use libc::{SIG_DFL, SIG_IGN, SIGHUP, SIGINT, SIGTERM, c_int};
    use tokio::signal::unix::{SignalKind, signal};

    use super::{CtrlC, clean_up};

    /// Listens from now on. The future ends the process.
    pub fn handler(ctrl_c: CtrlC) -> io::Result<impl Future<Output = ()> + use<>> {
        let mut listeners = Vec::new();
        for number in [SIGTERM, SIGHUP, SIGINT] {
            if !is_ignored(number) && (number != SIGINT || ctrl_c == CtrlC::EndsProcess) {
                let mut listener = signal(SignalKind::from_raw(number))?;
                listeners.push(async move {
                    listener.recv().await;
                    clean_up();
                    die_of(number);
                });
            }
        }
        Ok(async { drop(futures::future::join_all(listeners).await) })
    }

    /// `nohup`, and a script's `&`, start a process so.
    fn is_ignored(number: c_int) -> bool {
        // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills it in.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(number, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == SIG_IGN
        }
    }

    /// A script stops on Ctrl-C only if its command has died of the signal, and has not merely exited.
    fn die_of(number: c_int) {
        // SAFETY: neither call takes a pointer, and the default action runs none of this program's code.
        unsafe {
            libc::signal(number, SIG_DFL);
            libc::raise(number);
        }
        // The first process of a container is spared by default.
        std::process::exit(128 + number)
    }
}

#[cfg(not(unix))]
mod system {
    use super::{CtrlC, clean_up};

    const INTERRUPTED: i32 = 130;

    pub fn handler(ctrl_c: CtrlC) -> std::io::Result<impl Future<Output = ()> + use<>> {
        Ok(async move {
            if ctrl_c == CtrlC::EndsProcess && tokio::signal::ctrl_c().await.is_ok() {
                clean_up();
                std::process::exit(INTERRUPTED);
            }
        })
    }
}
