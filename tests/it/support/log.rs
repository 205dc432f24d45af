//! What the crate logs.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::subscriber::DefaultGuard;

/// The log of this thread, which on a single-threaded runtime is that of all the test's tasks.
pub(crate) struct Log {
    text: Text,
    _capturing: DefaultGuard,
}

#[derive(Clone, Default)]
struct Text(Arc<Mutex<Vec<u8>>>);

impl Log {
    pub(crate) fn capture() -> Self {
        // With a single subscriber, tracing would let other threads switch its events off.
        let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry());
        let text = Text::default();
        let writer = text.clone();
        let subscriber = tracing_subscriber::fmt()
            .with_max_level(tracing::Level::TRACE)
            .with_ansi(false)
            .with_writer(move || writer.clone());
        Self {
            text,
            _capturing: tracing::subscriber::set_default(subscriber.finish()),
        }
    }

    /// How often `text` has been logged.
    pub(crate) fn count(&self, text: &str) -> usize {
        let log = self.text.0.lock();
        String::from_utf8_lossy(&log).matches(text).count()
    }
}

impl io::Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
