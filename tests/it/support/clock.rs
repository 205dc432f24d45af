//! A server whose wall clock steps, as after NTP or a failover. It needs Linux and a C compiler.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use redis_layers::testing::TestServer;
use tempfile::NamedTempFile;

use super::{Admin, Backend, until};

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/support/clock.c");
    // Renamed into place, since the servers of another run may be loading it.
    let built = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut compiler = Command::new("cc");
    compiler
        .args(["-shared", "-fPIC", source, "-o"])
        .arg(built.path());
    assert!(compiler.status().unwrap().success());
    let library = built.path().with_file_name("clock.so");
    built.persist(&library).unwrap();
    library
});

pub(crate) struct Clock {
    shift: NamedTempFile,
    server: Arc<TestServer>,
}

impl Backend {
    /// A private server, with a generous deadline, and its clock.
    pub(crate) fn with_clock() -> (Self, Clock) {
        let shift = NamedTempFile::new().unwrap();
        shift.as_file().set_len(8).unwrap();
        let environment = [
            ("LD_PRELOAD", LIBRARY.as_path()),
            ("CLOCK_SHIFT", shift.path()),
        ];
        let server = Arc::new(TestServer::start_with_environment([""; 0], environment).unwrap());
        let backend = Self::over(server.url(), vec![Arc::clone(&server)]).patient();
        (backend, Clock { shift, server })
    }
}

impl Clock {
    /// From now on it is this far ahead of the true time.
    pub(crate) fn set_ahead(&self, by: Duration) {
        self.set(by.as_micros().try_into().unwrap());
    }

    pub(crate) fn set_behind(&self, by: Duration) {
        self.set(-i64::try_from(by.as_micros()).unwrap());
    }

    pub(crate) fn set_right(&self) {
        self.set(0);
    }

    fn set(&self, micros: i64) {
        let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as i64;
        let before = now();
        self.shift
            .as_file()
            .write_all_at(&micros.to_ne_bytes(), 0)
            .unwrap();
        // Valkey reads the wall clock only now and then, and estimates it in between.
        until("the clock has stepped", || {
            let (seconds, fraction): (i64, i64) = self.server.query("TIME");
            (before..=now()).contains(&(seconds * 1_000_000 + fraction - micros))
        });
    }
}
