//! A real terminal with an interactive bash in it, for a test to type at.

use std::fs::{File, OpenOptions};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::{Background, Cluster, eventually};

/// Dropping it closes the terminal. Output is read only while the test waits for text.
pub struct Terminal {
    master: PtyMaster,
    /// What has been shown and not yet waited for.
    unseen: Vec<u8>,
    _shell: Background,
}

impl Terminal {
    /// The terminal has 30 rows and 100 columns.
    pub fn open(cluster: &Cluster) -> Self {
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK;
        let master = posix_openpt(flags).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let slave = || -> File {
            let mut options = OpenOptions::new();
            options.read(true).write(true).custom_flags(nix::libc::O_NOCTTY);
            options.open(ptsname_r(&master).unwrap()).unwrap()
        };
        // Without line editing, the shell leaves the terminal's modes as it finds them.
        let mut command = cluster.shell("exec setsid --ctty bash --norc --noediting -i");
        command.env("SHELL", "/bin/bash").stdin(slave()).stdout(slave()).stderr(slave());
        let _shell = Background(command.spawn().unwrap());
        let terminal = Self { master, unseen: Vec::new(), _shell };
        terminal.resize(30, 100);
        terminal
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn enter(&mut self, line: &str) {
        self.press(&format!("{line}\n"));
    }

    /// Waits for text that comes after the last that was waited for. What is typed is shown too.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        let end = eventually(|| {
            (&self.master).take(1 << 20).read_to_end(&mut self.unseen).ok();
            let mut places = self.unseen.windows(text.len());
            places.position(|place| place == text.as_bytes()).ok_or_else(|| {
                let last = &self.unseen[self.unseen.len().saturating_sub(2000)..];
                format!("{text:?} in {:?}", String::from_utf8_lossy(last))
            })
        });
        self.unseen.drain(..end + text.len());
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&self.master, size).unwrap();
    }

    pub fn is_raw(&self) -> bool {
        !tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ISIG)
    }
}
